//! What the tool does only on a terminal, which util-linux's `script` gives it.

use std::io::{Read, Write};
use std::process::{Child, Stdio};

use testkit::HOUR;

use crate::site::{BINARY, Run, Site, message};

/// `$TOOL` is the binary.
fn start(site: &Site, shell_command: &str) -> Child {
    let mut script = site.tool.command("script");
    script.args(["-qec", shell_command, "/dev/null"]).env("TOOL", BINARY);
    script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("install bsdutils")
}

fn read_until(child: &mut Child, text: &str) {
    let mut screen = Vec::new();
    while !screen.ends_with(text.as_bytes()) {
        let mut byte = [0];
        let read = child.stdout.as_mut().unwrap().read_exact(&mut byte);
        assert!(read.is_ok(), "{}", String::from_utf8_lossy(&screen));
        screen.extend(byte);
    }
}

#[test]
#[ignore = "needs script"]
fn a_purge_asks_and_only_a_yes_goes_ahead() {
    let site = Site::sqlite();
    site.fill(3, HOUR);
    for (answer, code, left) in [("\n", 4, 3), ("nay\n", 4, 3), (" Y\n", 0, 0)] {
        let mut child = start(&site, "$TOOL purge orders");
        read_until(&mut child, "remove 3 waiting messages from \"orders\". Go ahead? [y/N] ");
        child.stdin.as_mut().unwrap().write_all(answer.as_bytes()).unwrap();
        assert_eq!((child.wait().unwrap().code(), site.counts()[1]), (Some(code), left));
    }
}

#[test]
#[ignore = "needs script"]
fn long_work_shows_its_progress() {
    let site = Site::sqlite();
    let lines = r#"until [ -e seen ]; do echo '{"payload": 1}'; sleep 0.05; done"#;
    let mut child = start(&site, &format!("{lines} | $TOOL send orders"));
    read_until(&mut child, "\x1b[K\rsent ");
    std::fs::write(site.tool.folder.path().join("seen"), "").unwrap();
    read_until(&mut child, "\r\x1b[Ksent ");
    assert!(child.wait().unwrap().success());
}

#[test]
#[ignore = "needs script"]
fn watch_draws_a_screen_and_even_a_raw_payload_is_escaped() {
    let site = Site::sqlite();
    site.send(message("\x1b[2J").key("k").after(HOUR / 2));
    site.service.pause().unwrap();
    let screen = |command| Run::from(start(&site, command).wait_with_output().unwrap()).ok();
    assert_eq!(screen("$TOOL show orders --key k --raw"), "\\u{1b}[2J\r\n");
    let watch = screen("$TOOL watch orders --count 1");
    assert!(watch.contains("PAUSED") && watch.contains("10m to 1h  1      ###"), "{watch}");
}
