//! A folder of protos, and a build of it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use onceward_build::{Builder, Error, tonic_prost_build};
use quote::ToTokens;
use tempfile::TempDir;

/// The files that a build wrote, by name.
pub type Output = BTreeMap<String, String>;

pub const SHOP: &str = include_str!("golden/shop.proto");

pub struct Project(TempDir);

impl Project {
    /// A project whose entry file is `api.proto`.
    pub fn new(proto: impl AsRef<[u8]>) -> Self {
        let project = Self(tempfile::Builder::new().prefix("my protos ").tempdir().unwrap());
        fs::create_dir(project.path("out")).unwrap();
        project.with("api.proto", proto)
    }

    /// A project whose service `t.S` has this body, starting on line 2. `Req` has a field of each sort.
    pub fn service(body: &str) -> Self {
        Self::new(format!(
            r#"syntax = "proto3"; package t; import "onceward/v1/options.proto"; service S {{
{body}
}}
message Req {{
  string request_id = 1; Part part = 2; repeated Part parts = 3; map<string, Part> by_name = 4; int64 count = 5;
}}
message Part {{ bytes token = 1; string note = 2; }}
message Bare {{}}
message Numbered {{ int64 request_id = 1; }}"#
        ))
    }

    pub fn with(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
        self
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    pub fn tonic(&self) -> tonic_prost_build::Builder {
        tonic_prost_build::configure().out_dir(self.path("out")).emit_rerun_if_changed(false)
    }

    pub fn builder(&self) -> Builder {
        onceward_build::configure().tonic(self.tonic())
    }

    pub fn build(&self) -> Result<Output, String> {
        self.build_with(self.builder())
    }

    pub fn build_with(&self, builder: Builder) -> Result<Output, String> {
        self.outcome(builder.compile_protos(&[self.path("api.proto")], &[self.root()]))
    }

    /// What a build wrote or, with this folder's path taken out, what it said.
    pub fn outcome(&self, result: Result<(), Error>) -> Result<Output, String> {
        let root = format!("{}/", self.root().display());
        result.map(|()| self.output()).map_err(|error| error.to_string().replace(&root, ""))
    }

    pub fn output(&self) -> Output {
        let files = fs::read_dir(self.path("out")).unwrap().map(Result::unwrap);
        let read = |path| fs::read_to_string(path).unwrap();
        files.map(|file| (file.file_name().into_string().unwrap(), read(file.path()))).collect()
    }
}

/// The policy that was generated for each method, as its setter calls with no spaces or paths:
/// `timeout(5,0).no_retry()`.
pub fn policies(output: &Output) -> Vec<String> {
    let code = syn::parse_file(&output["t.rs"]).unwrap().into_token_stream().to_string();
    let mut code = code.replace(' ', "").replace(",)", ")").replace(",]", "]");
    for path in ["::onceward::", "__::", "limit::", "breaker::", "retry::"] {
        code = code.replace(path, "");
    }
    let (_, table) = code.split_once("ServiceSpec::of(").unwrap();
    let (methods, _shapes) = table.split_once("],&[").unwrap();
    let methods = methods.split("MethodSpec::").skip(1);
    let setters = methods.map(|method| method.split_once("\")").unwrap().1.trim_matches(['.', ',']));
    let short = |setters: &str| {
        let mut parts = setters.split("Duration::new(");
        let first = parts.next().unwrap().to_owned();
        parts.fold(first, |all, part| all + &part.replacen(')', "", 1))
    };
    setters.map(short).collect()
}
