//! The text of a password file, whose lines are `host:port:database:user:password`.

/// The password of the first line whose other fields are each as `wanted`, or `*`.
pub fn find(text: &str, wanted: [&str; 4]) -> Option<String> {
    let lines = text.trim_start_matches('\u{feff}').lines();
    lines.filter(|line| !line.starts_with('#')).find_map(|mut line| {
        for wanted in wanted {
            line = line.strip_prefix("*:").or_else(|| {
                let (field, rest) = first_field(line);
                rest.filter(|_| field == wanted)
            })?;
        }
        Some(first_field(line).0)
    })
}

/// The text up to the first colon that no backslash escapes, and what follows that colon if there is one.
fn first_field(line: &str) -> (String, Option<&str>) {
    let (mut chars, mut field) = (line.chars(), String::new());
    while let Some(c) = chars.next() {
        match c {
            ':' => return (field, Some(chars.as_str())),
            '\\' => field.push(chars.next().unwrap_or('\\')),
            c => field.push(c),
        }
    }
    (field, None)
}
