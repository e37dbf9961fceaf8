//! Every Rust snippet under `docs/` is a doctest of this crate, with the examples' protos to hand.
//! `.ci/install` builds and runs the quick starts, whose blocks are marked and are not doctests.

#![allow(missing_docs, clippy::pedantic)]

pub mod ledger {
    tonic::include_proto!("ledger.v1");
}

pub mod notifier {
    tonic::include_proto!("notifier.v1");
}

pub mod payments {
    tonic::include_proto!("payments.v1");
}

pub mod shop {
    tonic::include_proto!("shop.v1");
}

#[cfg(test)]
mod consumer;
#[cfg(test)]
mod layers;

#[cfg(doctest)]
mod pages {
    include!(concat!(env!("OUT_DIR"), "/pages.rs"));
}

#[cfg(test)]
mod tests {
    use std::{fs, path::Path};

    /// The README's fragments cannot compile alone, so each of their lines must be in its quick start.
    #[test]
    fn the_readme_quotes_its_quick_start() {
        let (opening, quick_start) = include_str!("../../../README.md").split_once("## Quick start").unwrap();
        let blocks = opening.split("```rust,ignore").skip(1).map(|rest| rest.split_once("```").unwrap().0);
        let lines: Vec<_> =
            blocks.flat_map(str::lines).map(str::trim).filter(|line| !line.starts_with("//")).collect();
        assert!(lines.len() > 5);
        for line in lines {
            assert!(quick_start.lines().any(|theirs| theirs.trim() == line), "{line}");
        }
    }

    #[test]
    fn no_page_skips_a_snippet_or_links_to_a_missing_file() {
        let pages = fs::read_dir("../../docs").unwrap().map(|entry| entry.unwrap().path());
        for page in pages.chain([Path::new("../../README.md").into()]) {
            let text = fs::read_to_string(&page).unwrap();
            for (above, line) in text.lines().zip(text.lines().skip(1)) {
                let is_exempt = page.ends_with("README.md") || above.starts_with("<!-- quick-start: ");
                assert!(is_exempt || !line.contains("rust,ignore"), "{page:?}");
            }
            let targets = text.split("](").skip(1).map(|rest| rest.split([')', '#']).next().unwrap());
            for target in targets.filter(|target| !target.starts_with("https://")) {
                assert!(page.parent().unwrap().join(target).exists(), "{page:?} links to {target}");
            }
        }
    }
}
