//! Reads `.proto` files from the include roots, as editors save them.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use prost_reflect::DescriptorPool;
use prost_types::FileDescriptorProto;
use protox::file::{File, FileResolver, GoogleFileResolver, IncludeFileResolver};

use super::positions::Positions;
use super::{Source, compiler, errors, leniency};
use crate::diagnostic::{Diagnostic, Error, Place};

pub(super) fn load(
    protos: &[&Path],
    includes: Vec<PathBuf>,
) -> Result<(DescriptorPool, HashMap<String, Source>), Error> {
    let mut roots = Roots { paths: includes, emptied: HashSet::new(), unreadable: Rc::default() };
    for proto in protos {
        roots.check_input(proto)?;
    }
    let error = loop {
        let error = match roots.compile(protos) {
            Ok(compiled) => return Ok(compiled),
            Err(error) => error,
        };
        // Go on without the file's foreign options, but only if they were all that was wrong with it.
        let Some(name) = error.file().filter(|name| !roots.emptied.contains(*name)) else { break error };
        let mut lenient = roots.clone();
        lenient.emptied.insert(name.to_owned());
        match lenient.compile(protos) {
            Err(next) if next.file() == Some(name) => break error,
            _ => roots = lenient,
        }
    };
    // Once more with the spans in, so that the error has a place.
    let error = compiler(roots.clone()).open_files(protos).err().unwrap_or(error);
    if let Some(diagnostic) = roots.unreadable.take().filter(|_| error.file().is_none()) {
        return Err(diagnostic.into());
    }
    let path = error.file().and_then(|name| roots.find(name));
    let text = path.as_deref().and_then(|path| read(path).ok());
    Err(errors::explain(&error, path.as_deref().zip(text.as_deref())))
}

#[derive(Clone)]
struct Roots {
    paths: Vec<PathBuf>,
    /// The files that are read without the values of their foreign options.
    emptied: HashSet<String>,
    /// Why a file could not be read. protox would keep only the text of that.
    unreadable: Rc<RefCell<Option<Diagnostic>>>,
}

impl Roots {
    fn compile(&self, protos: &[&Path]) -> Result<(DescriptorPool, HashMap<String, Source>), protox::Error> {
        let sources = Rc::default();
        let mut compiler = compiler(Spanless { roots: self.clone(), sources: Rc::clone(&sources) });
        compiler.open_files(protos)?;
        Ok((compiler.descriptor_pool(), sources.take()))
    }

    fn find(&self, name: &str) -> Option<PathBuf> {
        let mut paths = self.paths.iter().map(|root| root.join(name));
        paths.find(|path| path.is_file())
    }

    /// Files are opened by import name, so an earlier root could stand in for the one asked for.
    fn check_input(&self, proto: &Path) -> Result<(), Diagnostic> {
        let place = Place::file(proto.display());
        let name = self.resolve_path(proto);
        let import_name = name.as_deref().or(proto.to_str().filter(|_| proto.is_relative()));
        let found = import_name.and_then(|name| self.find(name));
        match (name, found) {
            (Some(name), Some(found))
                if proto.is_file() && found.canonicalize().ok() != proto.canonicalize().ok() =>
            {
                let found = found.display();
                Err(Diagnostic::at(&place, format!("`{found}` is also \"{name}\", and hides it"))
                    .fix("reorder the include paths, or rename one of the two files"))
            }
            (_, Some(_)) => Ok(()),
            (None, None) if proto.is_file() => {
                Err(Diagnostic::at(&place, "it is not under any include path")
                    .fix("add the folder that its imports are relative to, spelt as in this path"))
            }
            (_, None) => Err(Diagnostic::at(&place, "there is no such file")
                .fix("give its path from the folder that holds Cargo.toml")),
        }
    }
}

impl FileResolver for Roots {
    fn resolve_path(&self, path: &Path) -> Option<String> {
        let mut roots = self.paths.iter().cloned().map(IncludeFileResolver::new);
        roots.find_map(|root| root.resolve_path(path))
    }

    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        // protox cannot parse the recent releases of this file, which `protoc` and vendors ship.
        if name == "google/protobuf/descriptor.proto" {
            return GoogleFileResolver::new().open_file(name);
        }
        let path = self.find(name).ok_or_else(|| protox::Error::file_not_found(name))?;
        let text = read(&path).map_err(|diagnostic| {
            self.unreadable.replace(Some(diagnostic));
            protox::Error::new("the file cannot be read")
        })?;
        let file = File::from_source(name, &text)?;
        let empties = self.emptied.contains(name);
        if !empties && file.file_descriptor_proto().syntax() == "proto3" {
            return Ok(file);
        }
        // A changed file has lost its text, and its errors their places. So it is used only if need be.
        let mut changed = file.file_descriptor_proto().clone();
        if empties {
            leniency::empty_foreign_options(&mut changed);
        }
        Ok(if leniency::separate_json_names(&mut changed) || empties { changed.into() } else { file })
    }
}

fn read(path: &Path) -> Result<String, Diagnostic> {
    let place = Place::file(path.display());
    let bytes = fs::read(path).map_err(|error| Diagnostic::at(&place, format!("cannot be read: {error}")))?;
    let text = str::from_utf8(&bytes).map_err(|error| {
        let valid = normalize(&String::from_utf8_lossy(&bytes[..error.valid_up_to()]));
        let place = Place { position: Some(errors::position_after(&valid)), ..place };
        Diagnostic::at(&place, "the file is not UTF-8 from here on")
            .fix("save it as UTF-8, or convert it, as with `iconv -f latin1 -t utf-8` or `iconv -f utf-16 -t utf-8`")
    })?;
    Ok(normalize(text))
}

fn normalize(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")
}

/// Keeps each file's spans out of the pool, which would scan all of them once for every option.
struct Spanless {
    roots: Roots,
    sources: Rc<RefCell<HashMap<String, Source>>>,
}

impl FileResolver for Spanless {
    fn resolve_path(&self, path: &Path) -> Option<String> {
        self.roots.resolve_path(path)
    }

    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        let mut file = FileDescriptorProto::from(self.roots.open_file(name)?);
        let source = Source {
            path: self.roots.find(name),
            positions: Positions::of(&file),
            info: file.source_code_info.take(),
            emptied_options: self.roots.emptied.contains(name),
        };
        self.sources.borrow_mut().insert(name.to_owned(), source);
        Ok(file.into())
    }
}
