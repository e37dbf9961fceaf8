//! Writing to the terminal, and asking the operator to confirm.
//!
//! Callers choose keys, tenants and much of the text of errors. Printed as they are, those could move the cursor,
//! retitle the window or reorder a line, so everything but printable characters is escaped.

use std::fmt::Write as _;
use std::io::{self, ErrorKind, IsTerminal, Write};

use anyhow::{Context, Result, ensure};

/// Goes by Rust's own table, which leaves out the C0 and C1 controls, and format characters such as bidi overrides.
fn is_printable(c: char) -> bool {
    matches!(c, '\\' | '\'' | '"') || c.escape_debug().len() == 1
}

/// `text` on one line, with Rust's escapes for what is not printable.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_printable(c) { escaped.push(c) } else { escaped.extend(c.escape_debug()) }
    }
    escaped
}

/// Indented JSON, with JSON's escapes for what is not printable. `serde_json` escapes only the C0 controls.
pub fn escape_json(value: &serde_json::Value) -> String {
    let mut escaped = String::new();
    for c in format!("{value:#}").chars() {
        if c == '\n' || is_printable(c) {
            escaped.push(c);
        } else {
            for unit in c.encode_utf16(&mut [0; 2]) {
                let _ = write!(escaped, "\\u{unit:04x}");
            }
        }
    }
    escaped
}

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

/// Says what is about to be done, and fails unless `yes` is set or the operator agrees.
pub fn confirm(plan: &[&str], yes: bool) -> Result<()> {
    note(plan.iter().filter(|line| !line.is_empty()));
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
