//! A payload as a page shows it: JSON indented, text as it is, other bytes in hex, and none of them whole if large.

use maud::{Markup, html};
use serde::de::IgnoredAny;

use crate::escape;
use crate::ui::words::{counted, cut};

const MAX_TEXT_LEN: usize = 32 << 10;
const MAX_BINARY_LEN: usize = 1024;

/// Deeper levels are indented no further, so that the text grows in proportion to the payload.
const MAX_DEPTH: usize = 16;

pub fn section(payload: &[u8]) -> Markup {
    let is_text = std::str::from_utf8(payload).is_ok() && !payload.contains(&0);
    let (start, is_cut) = cut(payload, if is_text { MAX_TEXT_LEN } else { MAX_BINARY_LEN });
    let text = String::from_utf8_lossy(start);
    let (kind, content) = match is_text {
        true if serde_json::from_slice::<IgnoredAny>(payload).is_ok() => ("JSON", json(&text)),
        true => ("Text", html! { (lines(&text)) }),
        false => ("Binary", html! { (hex(start)) }),
    };
    html! {
        section #payload .card {
            header { h2 { "Payload" } span.faint { (kind) ", " (counted(payload.len() as u64, "byte")) } }
            @if !payload.is_empty() { pre.hex[!is_text] tabindex="0" { code { (content) } } }
            @if is_cut {
                p.caption {
                    "These are its first " (counted(start.len() as u64, "byte")) ". "
                    code { "tickwheel show QUEUE ID --raw" } " prints it all."
                }
            }
        }
    }
}

/// Keeps line breaks and tabs, and shows what else is invisible as an escape.
pub fn lines(text: &str) -> String {
    let line = |line: &str| Vec::from_iter(line.split('\t').map(escape::text)).join("\t");
    Vec::from_iter(text.split('\n').map(line)).join("\n")
}

/// Indents the start of valid JSON. It builds no value, so numbers, order and repeated names stay as they are.
fn json(mut rest: &str) -> Markup {
    let (mut parts, mut depth) = (Vec::<(Option<&str>, String)>::new(), 0usize);
    let newline = |depth: usize| format!("\n{}", "  ".repeat(depth.min(MAX_DEPTH)));
    while let Some(first) = rest.trim_start().chars().next() {
        let token;
        (token, rest) = rest.trim_start().split_at(token_len(rest.trim_start()));
        parts.push(match first {
            '{' | '[' if rest.trim_start().starts_with(['}', ']']) => {
                let end;
                (end, rest) = rest.trim_start().split_at(1);
                (None, format!("{token}{end}"))
            }
            '{' | '[' => {
                depth += 1;
                (None, format!("{token}{}", newline(depth)))
            }
            '}' | ']' => {
                depth = depth.saturating_sub(1);
                (None, newline(depth) + token)
            }
            ',' => (None, format!(",{}", newline(depth))),
            ':' => (None, ": ".to_owned()),
            '"' if rest.trim_start().starts_with(':') => (Some("member"), escape::json(token)),
            '"' => (Some("string"), escape::json(token)),
            _ => (Some("literal"), token.to_owned()),
        });
    }
    html! {
        @for (class, text) in parts {
            @if let Some(class) = class { span class=(class) { (text) } } @else { (text) }
        }
    }
}

fn token_len(json: &str) -> usize {
    let Some(string) = json.strip_prefix('"') else {
        return json
            .find(|c: char| c.is_ascii_whitespace() || "{}[],:".contains(c))
            .unwrap_or(json.len())
            .max(1);
    };
    let mut is_escaped = false;
    let is_end = |c| {
        let was_escaped = is_escaped;
        is_escaped = c == '\\' && !was_escaped;
        c == '"' && !was_escaped
    };
    string.find(is_end).map_or(json.len(), |end| end + 2)
}

fn hex(bytes: &[u8]) -> String {
    let line = |(index, line): (usize, &[u8])| {
        let digits = String::from_iter(line.iter().map(|byte| format!("{byte:02x} ")));
        let text =
            line.iter().map(|&byte| if byte.is_ascii_graphic() { char::from(byte) } else { '.' });
        format!("{:04x}  {digits:48} {}\n", index * 16, String::from_iter(text))
    };
    bytes.chunks(16).enumerate().map(line).collect()
}
