//! Python's grpcio in a throwaway virtualenv, for the clients in `tests/python`.

use std::{path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

const WORKSPACE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// An interpreter that can import grpcio and the stubs of some protos.
pub struct Python(TempDir);

impl Python {
    /// Installs `tests/python/requirements.txt`, and has protoc make the stubs of `protos`. They are
    /// found under `include`, a folder of the workspace.
    ///
    /// # Errors
    ///
    /// If `python3`, pip or protoc fails.
    pub fn with_stubs(include: &str, protos: &[&str]) -> Result<Self> {
        let python = Self(tempfile::tempdir()?);
        run(Command::new("python3").args(["-m", "venv"]).arg(python.0.path().join("venv")))?;
        run(python.command().args(["-m", "pip", "install", "-r", "tests/python/requirements.txt"]))?;
        let out = python.0.path().display();
        run(python
            .command()
            .args(["-m", "grpc_tools.protoc", "-I", include, "-I", "build-support/proto"])
            .args([format!("--python_out={out}"), format!("--grpc_python_out={out}")])
            .args(protos)
            .arg("onceward/v1/options.proto"))?;
        Ok(python)
    }

    /// Runs a script of `tests/python` to its end, and returns what it printed.
    ///
    /// # Errors
    ///
    /// If it fails, with all its output.
    pub fn run(&self, script: &str, arguments: &[&str]) -> Result<String> {
        run(self.command().arg(Path::new("tests/python").join(script)).args(arguments))
    }

    fn command(&self) -> Command {
        let mut command = Command::new(self.0.path().join("venv/bin/python"));
        command.current_dir(WORKSPACE).env("PYTHONPATH", self.0.path());
        command
    }
}

fn run(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    ensure!(output.status.success(), "{command:?} failed:\n{stdout}{stderr}");
    Ok(stdout.into_owned())
}
