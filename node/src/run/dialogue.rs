//! The terminal of a program that asks questions with `read` or `readline`.

use std::fmt;
use std::io::{BufRead, Read};
use std::sync::{Arc, Mutex, PoisonError};

use rete_dataflow::{Console, MAX_TEXT_BYTES, Plan, Spec, Target};

use crate::Failure;

/// How often a program is told that its input has ended. One that still asks would never stop.
const MAX_ENDS: u32 = 100;

/// Where answers come from, and where questions go.
pub struct Dialogue {
    /// With the number of times that their end has been met.
    answers: Mutex<(Box<dyn BufRead + Send>, u32)>,
    print: Box<dyn Fn(&str) + Send + Sync>,
}

impl Dialogue {
    /// One that reads the lines of `answers`.
    pub fn new(
        answers: impl BufRead + Send + 'static,
        print: impl Fn(&str) + Send + Sync + 'static,
    ) -> Self {
        Self { answers: Mutex::new((Box::new(answers), 0)), print: Box::new(print) }
    }

    /// One on standard input and output.
    pub fn of_process() -> Self {
        let answers = std::io::BufReader::new(std::io::stdin());
        Self::new(answers, |text| _ = crate::failure::print(text))
    }

    /// The plan of `spec`, whose program holds this dialogue if it reads at all.
    pub fn plan(self, spec: &Spec, target: Target) -> Result<Arc<Plan>, Failure> {
        let mut program = spec.compile(&[], None)?;
        if program.reads_console {
            program.console = Some(Arc::new(self));
        }
        Ok(Plan::of(program, spec, target))
    }
}

impl Console for Dialogue {
    fn print(&self, text: &str) {
        (self.print)(text);
    }

    fn read_line(&self) -> Result<Option<String>, String> {
        let (answers, ends) = &mut *self.answers.lock().unwrap_or_else(PoisonError::into_inner);
        let mut line = String::new();
        let read = answers.take(MAX_TEXT_BYTES as u64 + 1).read_line(&mut line);
        match read.map_err(|error| format!("standard input cannot be read ({error})"))? {
            0 if *ends == MAX_ENDS => Err(format!(
                "standard input has ended, and the rules have asked {MAX_ENDS} times more; give more answers, or test for `EOF`"
            )),
            0 => {
                *ends += 1;
                Ok(None)
            }
            length if length > MAX_TEXT_BYTES => {
                Err(format!("a line of standard input has over {MAX_TEXT_BYTES} bytes"))
            }
            _ => Ok(Some(
                line.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned(),
            )),
        }
    }
}

impl fmt::Debug for Dialogue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dialogue").finish_non_exhaustive()
    }
}
