//! The settings on the user's tonic builder and prost config that fall to us to carry out.
//!
//! Neither type has getters, so they are read from `Debug` output, which tests pin. A field that a
//! later release renames reads as unset. Settings that shape generated code are learnt more
//! sturdily, in `emit::probe`.

use std::collections::HashSet;
use std::env;
use std::fmt::Debug;
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};

pub(crate) struct Settings {
    pub out_dir: Option<PathBuf>,
    /// Under `skip_protoc_run`, `file_descriptor_set_path` names a file to read.
    pub descriptor_set_input: Option<PathBuf>,
    pub descriptor_set_output: Option<PathBuf>,
    pub rerun_if_changed: bool,
    /// Full names of the services and methods whose comments are left out.
    pub uncommented: HashSet<String>,
    protoc_args: Vec<String>,
}

impl Settings {
    pub fn read(tonic: &tonic_prost_build::Builder, prost: &prost_build::Config) -> Self {
        let (tonic, prost) = (Fields::of(tonic), Fields::of(prost));
        let path = |name| {
            let path = tonic.strings(name).pop().or(prost.strings(name).pop());
            path.map(PathBuf::from)
        };
        let descriptor_set = path("file_descriptor_set_path");
        let is_input = tonic.is("skip_protoc_run", true) || prost.is("skip_protoc_run", true);
        Self {
            out_dir: path("out_dir"),
            descriptor_set_input: descriptor_set.clone().filter(|_| is_input),
            descriptor_set_output: descriptor_set.filter(|_| !is_input),
            rerun_if_changed: !tonic.is("emit_rerun_if_changed", false),
            uncommented: tonic.strings("disable_comments").into_iter().collect(),
            protoc_args: [prost.strings("protoc_args"), tonic.strings("protoc_args")].concat(),
        }
    }

    /// Where `protoc` would look for imports, if `tonic-prost-build` ran it with these `includes`.
    pub fn include_paths(&self, includes: &[&Path]) -> Vec<PathBuf> {
        let mut paths: Vec<_> = includes.iter().map(PathBuf::from).collect();
        let mut arguments = self.protoc_args.iter().map(String::as_str);
        while let Some(argument) = arguments.next() {
            let list = match argument {
                "-I" | "--proto_path" => arguments.next(),
                _ => argument.strip_prefix("-I").or(argument.strip_prefix("--proto_path=")),
            };
            paths.extend(list.into_iter().flat_map(env::split_paths));
        }
        if !paths.iter().any(|path| path.exists()) {
            paths.push(".".into());
        }
        paths.extend(env::var_os("PROTOC_INCLUDE").map(PathBuf::from));
        paths
    }
}

/// The tokens between the braces of a struct's `Debug` output.
struct Fields(Vec<TokenTree>);

impl Fields {
    fn of(value: &impl Debug) -> Self {
        let tokens: TokenStream = format!("{value:?}").parse().unwrap_or_default();
        match tokens.into_iter().last() {
            Some(TokenTree::Group(fields)) => Self(fields.stream().into_iter().collect()),
            _ => Self(Vec::new()),
        }
    }

    fn value(&self, name: &str) -> Option<&TokenTree> {
        self.0
            .split(|token| matches!(token, TokenTree::Punct(comma) if comma.as_char() == ','))
            .find(|field| matches!(field, [TokenTree::Ident(field), ..] if field == name))?
            .last()
    }

    fn is(&self, name: &str, flag: bool) -> bool {
        matches!(self.value(name), Some(TokenTree::Ident(value)) if *value == flag.to_string())
    }

    /// The strings in `Some("a")`, `["a", "b"]` or `{"a", "b"}`.
    fn strings(&self, name: &str) -> Vec<String> {
        let Some(TokenTree::Group(group)) = self.value(name) else {
            return Vec::new();
        };
        let tokens = group.stream().into_iter();
        tokens
            .filter_map(|token| syn::parse2::<syn::LitStr>(token.into()).ok())
            .map(|literal| literal.value())
            .collect()
    }
}
