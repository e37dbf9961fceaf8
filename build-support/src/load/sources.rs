//! Reads `.proto` files from the include roots, as editors save them.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use prost_reflect::DescriptorPool;
use prost_types::FileDescriptorProto;
use protox::file::{File, FileResolver, GoogleFileResolver, IncludeFileResolver};

use super::positions::Positions;
use super::{Source, compiler, errors};
use crate::diagnostic::{Diagnostic, Error, Place};

pub(super) fn load(
    protos: &[&Path],
    includes: &[&Path],
) -> Result<(DescriptorPool, HashMap<String, Source>), Error> {
    let roots = Roots(includes.iter().map(|&root| root.to_owned()).collect());
    for proto in protos {
        roots.check_input(proto)?;
    }

    let sources = Rc::default();
    let mut fast = compiler(Spanless { roots: roots.clone(), sources: Rc::clone(&sources) });
    let Err(error) = fast.open_files(protos) else {
        return Ok((fast.descriptor_pool(), sources.take()));
    };
    // Once more with the spans in, so that the error has a place.
    let error = compiler(roots.clone()).open_files(protos).err().unwrap_or(error);
    let path = error.file().and_then(|name| roots.find(name));
    let text = path.as_deref().and_then(|path| read(path).ok());
    Err(errors::explain(&error, path.as_deref().zip(text.as_deref())))
}

#[derive(Clone)]
struct Roots(Vec<PathBuf>);

impl Roots {
    fn find(&self, name: &str) -> Option<PathBuf> {
        let mut paths = self.0.iter().map(|root| root.join(name));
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
        let mut roots = self.0.iter().cloned().map(IncludeFileResolver::new);
        roots.find_map(|root| root.resolve_path(path))
    }

    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        // protox cannot parse the recent releases of this file, which `protoc` and vendors ship.
        if name == "google/protobuf/descriptor.proto" {
            return GoogleFileResolver::new().open_file(name);
        }
        let path = self.find(name).ok_or_else(|| protox::Error::file_not_found(name))?;
        let text = read(&path)
            .map_err(|error| protox::Error::new(format!("{}: cannot be read: {error}", path.display())))?;
        File::from_source(name, &text)
    }
}

fn read(path: &Path) -> std::io::Result<String> {
    let text = fs::read_to_string(path)?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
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
        };
        self.sources.borrow_mut().insert(name.to_owned(), source);
        Ok(file.into())
    }
}
