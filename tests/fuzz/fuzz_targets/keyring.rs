//! A keyring's text and a log: any text parses or is refused without its keys in the error, and a log with no encrypted text is unchanged.

#![no_main]

use libfuzzer_sys::fuzz_target;
use onceward::Keyring;

const KEY: &str = "SECRETSECRETSECRETSECRETSECRETSECRETSECRETA=";

fuzz_target!(|text: &str| {
    // No fuzzer would come upon a key by itself.
    let with_keys = text.replace("SECRET", "").replace('\u{1}', KEY).replace('\u{2}', &KEY.replace('A', "E"));
    let shown = match with_keys.parse::<Keyring>() {
        Ok(keyring) => format!("{keyring:?}"),
        Err(error) => error.to_string(),
    };
    assert!(!shown.contains(&KEY[..18]), "{shown}");

    let keyring = Keyring::new(&[0; 32]).unwrap().key("a", &[1; 32]).unwrap();
    let log = text.replace('\u{3}', "onceward-encrypted:");
    assert_eq!(keyring.decrypt_log(&log), log);
});
