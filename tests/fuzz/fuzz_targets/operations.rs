//! What callers send to `google.longrunning.Operations`: a name is read only in its one form, and a page begins where its token says.

#![no_main]

use libfuzzer_sys::fuzz_target;
use onceward::__private::parsers::{listing, operation_name};
use onceward::longrunning::ListOperationsRequest;

fuzz_target!(|input: (&str, &str, &str, i32)| {
    let (digits, filter, page_token, page_size) = input;
    let name = format!("operations/{digits}");
    let is_id = digits.len() == 32 && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
    assert_eq!(operation_name(&name), is_id.then(|| name.to_lowercase()));

    let (filter, page_token) = (filter.to_owned(), page_token.to_owned());
    let request = ListOperationsRequest { filter, page_size, page_token, ..Default::default() };
    if let Some((done, before)) = listing(&request) {
        let start =
            request.page_token.get(..32).map_or(u128::MAX, |id| u128::from_str_radix(id, 16).unwrap());
        assert!(page_size >= 0 && before == start.to_be_bytes());
        let words = request.filter.to_lowercase().replace(char::is_whitespace, "");
        assert_eq!(words, done.map(|done| format!("done={done}")).unwrap_or_default());
    }
});
