//! Writes a list of instances, in protocol 2.

use serde_json::Value;

pub const LIST_START: &[u8] = b"\x80\x02]";
pub const LIST_END: &[u8] = b".";

/// Appends an instance of a class, given by module and name, with these attributes.
pub fn list_item((module, name): (&str, &str), attributes: &Value) -> Vec<u8> {
    let mut out = format!("c{module}\n{name}\n)").into_bytes();
    out.push(0x81); // NEWOBJ
    write(attributes, &mut out);
    out.extend(b"ba"); // BUILD, APPEND
    out
}

fn write(value: &Value, out: &mut Vec<u8>) {
    match value {
        Value::Null => out.push(b'N'),
        Value::Bool(flag) => out.push(if *flag { 0x88 } else { 0x89 }),
        Value::Number(number) => match number.as_i128() {
            Some(n) => out.extend([0x8a, 9].iter().chain(&n.to_le_bytes()[..9])),
            None => {
                out.extend(b"G".iter().chain(&number.as_f64().unwrap_or_default().to_be_bytes()))
            }
        },
        Value::String(text) => write_text(text, out),
        Value::Array(items) => {
            out.extend(b"](");
            items.iter().for_each(|item| write(item, out));
            out.push(b'e');
        }
        Value::Object(entries) => {
            out.extend(b"}(");
            for (key, item) in entries {
                write_text(key, out);
                write(item, out);
            }
            out.push(b'u');
        }
    }
}

fn write_text(text: &str, out: &mut Vec<u8>) {
    out.push(b'X');
    out.extend((text.len() as u32).to_le_bytes());
    out.extend(text.as_bytes());
}
