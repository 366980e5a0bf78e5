//! What a release has run on users' databases never changes.

use std::fs;
use std::path::Path;

/// FNV-1a, over text whose line ends a checkout may have changed.
fn checksum(files: &[impl AsRef<Path>]) -> u64 {
    let read = |file| fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(file)).unwrap();
    let text = String::from_iter(files.iter().map(read)).replace('\r', "");
    text.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}

#[test]
fn a_released_migration_is_never_edited() {
    let released = [
        ("src/queue/store/sqlite/format-1.sql", 0x4b0b_eba4_5eda_889c),
        ("src/queue/store/sqlite/format-3.sql", 0xeea6_54ad_ca2c_08fc),
        ("src/queue/store/sqlite/format-4.sql", 0xf2fc_43c8_501e_8d54),
        ("src/queue/store/sqlite/format-4-annex.sql", 0x3304_767c_5005_e035),
        ("src/queue/store/sqlite/app-file.sql", 0x80cd_bd78_91a8_7ee3),
        ("migrations/postgres/1.sql", 0xabd8_1f51_0b5c_e9f6),
        ("migrations/postgres/2.sql", 0x02f6_7265_34f0_48b3),
    ];
    for (file, sum) in released {
        assert_eq!(checksum(&[file]), sum, "{file} is released: add a migration instead");
    }
}

/// Or a database that has the functions of that revision would never get the change.
#[test]
fn a_change_to_the_postgres_functions_gets_a_new_revision() {
    const REVISIONS: &[u64] = &[0xa62b_6795_d2ad_fc72];

    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/queue/store/server/postgres");
    let files = fs::read_dir(folder.join("sql")).unwrap().map(|file| file.unwrap().path());
    let mut files = Vec::from_iter(files);
    files.sort();
    let sum = checksum(&files);
    assert_eq!(REVISIONS.last(), Some(&sum), "add {sum:#x} to the list, and raise `revision!`");
    let source =
        String::from_iter(fs::read_to_string(folder.join("schema.rs")).unwrap().split_whitespace());
    assert!(
        source.contains(&format!("revision{{()=>{{{}}}", REVISIONS.len())),
        "raise `revision!`"
    );
}
