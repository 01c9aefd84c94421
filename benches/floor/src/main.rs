//! Workloads of `benches/generate.py`, each as a program written for it alone. They print what the
//! rules print, so their cost is a floor for any rule engine.
//!
//! They trust their input to be as the generator writes it: clean, and sorted by time.

mod csv;
mod flights;
mod hash;
mod heavy;
mod orders;
mod streams;
mod traffic;

use std::ffi::OsString;
use std::io::{self, BufWriter, StdoutLock, Write};
use std::path::Path;
use std::process::ExitCode;

type Out = BufWriter<StdoutLock<'static>>;
type Workload = fn(&Path, &mut Out) -> io::Result<()>;

fn parse(args: &[OsString]) -> Option<(Workload, &Path)> {
    let [name, folder] = args else { return None };
    let workload = match name.to_str()? {
        "traffic" => traffic::run,
        "flights" => flights::run,
        "orders" => orders::run,
        "heavy" => heavy::run,
        "cardtest" => streams::cardtest,
        "silence" => streams::silence,
        "tumble" => streams::tumble,
        "sliding" => streams::sliding,

        _ => return None,
    };
    Some((workload, Path::new(folder)))
}

fn main() -> ExitCode {
    let args = Vec::from_iter(std::env::args_os().skip(1));
    let Some((workload, folder)) = parse(&args) else {
        eprintln!(
            "usage: rete-floor traffic|flights|orders|heavy|cardtest|silence|tumble|sliding FOLDER"
        );
        return ExitCode::from(2);
    };
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    match workload(folder, &mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
