//! Writes results and warnings.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};

use serde::Serialize;

use crate::args::Output;
use crate::error::Error;

pub(crate) fn show(output: Output, result: &(impl Display + Serialize)) -> Result<(), Error> {
    print(|out| match output {
        Output::Text => write!(out, "{result}"),
        Output::Json => {
            serde_json::to_writer(&mut *out, result).map_err(io::Error::from).and_then(|()| writeln!(out))
        }
    })
}

pub(crate) fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| drop(writeln!(io::stderr(), "warning: {warning}")));
}

pub(crate) fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Error> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        // Whoever reads the output has seen enough.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::failure(format!("cannot write the output: {error}")))
        }
        _ => Ok(()),
    }
}

/// A value with its own text form.
#[derive(Serialize)]
#[serde(transparent)]
pub(crate) struct Worded<T>(
    pub(crate) T,
    #[serde(skip)] pub(crate) fn(&T, &mut std::fmt::Formatter<'_>) -> std::fmt::Result,
);

impl<T> Display for Worded<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        (self.1)(&self.0, f)
    }
}
