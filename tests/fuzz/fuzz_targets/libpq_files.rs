//! PostgreSQL's password and service files, as the `onceward` program reads them: any text is read or refused, and any
//! password that fits on a line survives.

#![no_main]

#[path = "../../../cli/src/database/postgres/passfile/text.rs"]
mod passfile;
#[path = "../../../cli/src/database/postgres/parameters/service/text.rs"]
mod service;

use libfuzzer_sys::fuzz_target;

fuzz_target!(|text: &str| {
    let password_in = |file: &str| passfile::find(file, ["db", "5432", "shop", "app"]);
    let service_in = |file: &str| service::find(file, "shop", |name| name == "password");
    _ = (password_in(text), service_in(text), service_in(&format!("[shop]\n{text}")));
    if text.contains(['\r', '\n']) {
        return;
    }

    let escaped = text.replace('\\', r"\\").replace(':', r"\:");
    let file = format!("other:*:*:*:wrong\ndb:*:shop:app:{escaped}\n*:*:*:*:wrong");
    assert_eq!(password_in(&file).as_deref(), Some(text));

    // A service file has no quoting, so a value cannot end with a space.
    let file = format!("[shop]\npassword={text}\n[other]\npassword=wrong");
    assert_eq!(service_in(&file).unwrap(), Some(vec![("password".into(), text.trim_end().into())]));
});
