//! Writing to the terminal, and asking the operator to confirm.

use std::io::{self, ErrorKind, IsTerminal, Write};

use anyhow::{Context, Result, ensure};
use onceward_console::views::text::escape;

/// Writes text that is already escaped to standard output. A reader that has left, as `head` does, is no error.
pub fn print(text: &str) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

/// Escapes `lines` and writes them to standard error. If that fails, there is nowhere left to say so.
pub fn note(lines: impl IntoIterator<Item = impl AsRef<str>>) {
    for line in lines {
        let _ = writeln!(io::stderr(), "{}", escape(line.as_ref()));
    }
}

/// Fails unless `yes` is set or the operator agrees.
pub fn confirm(yes: bool) -> Result<()> {
    if yes {
        return Ok(());
    }
    ensure!(
        io::stdin().is_terminal() && io::stderr().is_terminal(),
        "nothing was changed: there is no terminal to confirm at, so pass --yes"
    );
    write!(io::stderr(), "Go ahead? [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).context("cannot read the answer")?;
    ensure!(matches!(&*answer.trim().to_ascii_lowercase(), "y" | "yes"), "nothing was changed");
    Ok(())
}
