//! Writes a list of instances, in protocol 2.

use crate::formats::Datum;

pub const LIST_START: &[u8] = b"\x80\x02]";
pub const LIST_END: &[u8] = b".";

/// Appends an instance of a class, given by module and name, with these attributes.
pub fn list_item((module, name): (&str, &str), attributes: &Datum) -> Vec<u8> {
    let mut out = format!("c{module}\n{name}\n)").into_bytes();
    out.push(0x81); // NEWOBJ
    write(attributes, &mut out);
    out.extend(b"ba"); // BUILD, APPEND
    out
}

fn write(value: &Datum, out: &mut Vec<u8>) {
    match value {
        Datum::Null => out.push(b'N'),
        Datum::Bool(flag) => out.push(if *flag { 0x88 } else { 0x89 }),
        Datum::Int(number) => out.extend([0x8a, 8].iter().chain(&number.to_le_bytes())),
        Datum::WideInt(digits) => match digits.parse::<i128>() {
            Ok(number) => out.extend([0x8a, 16].iter().chain(&number.to_le_bytes())),
            Err(_) => out.extend(format!("L{digits}L\n").bytes()),
        },
        Datum::Float(number) => out.extend(b"G".iter().chain(&number.to_be_bytes())),
        Datum::Bytes(bytes) => {
            out.extend(b"B".iter().chain(&(bytes.len() as u32).to_le_bytes()).chain(bytes))
        }
        Datum::Text(text) => write_text(text, out),
        Datum::List(items) => {
            out.extend(b"](");
            items.iter().for_each(|item| write(item, out));
            out.push(b'e');
        }
        Datum::Map(entries) => {
            out.extend(b"}(");
            for (key, item) in &**entries {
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
