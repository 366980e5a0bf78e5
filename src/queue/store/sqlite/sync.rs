/// When a SQLite queue waits for the disk. Needs the feature `sqlite`.
///
/// With either setting, a call that has returned survives a crash or a kill of the process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum SqliteSync {
    /// At each commit, so a call that has returned also survives a power cut.
    #[default]
    Full,
    /// Only now and then, which is several times faster. A power cut or a crash of the operating
    /// system can undo the latest calls, each as a whole, but does not damage the file.
    Normal,
}
