//! Where a program that holds a dialogue prints and reads.

/// A terminal. Such a program prints to it at once, so that a question is seen before its answer is awaited.
pub trait Console: std::fmt::Debug + Send + Sync {
    fn print(&self, text: &str);

    /// The next line without its end, or none after the last. An error says why the run must stop.
    fn read_line(&self) -> Result<Option<String>, String>;
}
