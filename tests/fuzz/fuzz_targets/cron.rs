//! Any text is a schedule's expression or is refused, promptly, in any time zone.

#![no_main]

use libfuzzer_sys::fuzz_target;
use onceward::Schedule;

fuzz_target!(|text: &str| {
    let is_read = |text: &str, zone| Schedule::cron("name", text, zone).is_ok();
    assert_eq!(is_read(text, "UTC"), is_read(&format!(" {text}\r\n"), "Europe/Paris"));
});
