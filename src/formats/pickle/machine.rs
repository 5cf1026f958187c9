//! The pickle machine, for protocols 2 to 5.

use std::cmp::Ordering;
use std::collections::HashMap;

use super::{Id, Object, Pickle, Refusal};
use crate::diagnostic::words;

/// Just under a power of two, at which their 2 GiB would be doubled.
const MAX_OBJECTS: usize = 67_000_000;
const SHARED_INTEGERS: i64 = 1 << 20;
const BROKEN: &str = "it is cut short, or is no pickle";

type Outcome<T> = Result<T, Refusal>;

#[derive(Default)]
struct Machine<'a> {
    input: &'a [u8],
    objects: Vec<Object>,
    stack: Vec<Id>,
    marks: Vec<usize>,
    /// Python numbers the slots in order. Any that are out of order go into `sparse_memo`.
    memo: Vec<Id>,
    sparse_memo: HashMap<usize, Id>,
    /// Token ids and sizes recur millions of times, so each is one object. So is the empty tuple.
    integers: HashMap<i64, Id>,
    empty_tuple: Option<Id>,
}

impl Pickle {
    pub fn parse(input: &[u8]) -> Outcome<Self> {
        if !matches!(input, [0x80, 2..=5, ..]) {
            return Err("it is not a pickle of protocol 2 to 5".into());
        }
        let mut machine = Machine { input, ..Machine::default() };
        loop {
            match machine.take(1)?[0] {
                b'.' => return Ok(Self { root: machine.pop()?, objects: machine.objects }),
                opcode => machine.step(opcode)?,
            }
            let pending = machine.stack.len() + machine.marks.len();
            if machine.objects.len().max(pending).max(machine.memo.len()) > MAX_OBJECTS {
                let most = words::count(MAX_OBJECTS, "object");
                return Err(Refusal::OverLimit(format!("the pickle holds more than {most}")));
            }
        }
    }
}

impl<'a> Machine<'a> {
    fn step(&mut self, opcode: u8) -> Outcome<()> {
        let object = match opcode {
            0x80 => return self.take(1).map(drop), // PROTO
            0x95 => return self.take(8).map(drop), // FRAME
            // BINPERSID: the id stands for what it refers to, such as a tensor's storage.
            b'Q' => return Ok(()),
            0x98 => return Ok(()), // READONLY_BUFFER
            b'0' => return self.pop().map(drop),
            b'1' => return self.pop_marked().map(drop),
            b'(' | b'q' | b'r' | 0x94 | b'h' | b'j' => return self.mark_or_memo(opcode),
            b'a' | b'e' | 0x90 | b's' | b'u' | b'b' => return self.fill(opcode),
            b'N' => Object::None,
            0x88 | 0x89 => Object::Bool(opcode == 0x88),
            b'K' => Object::Int(self.unsigned(1)? as i64),
            b'M' => Object::Int(self.unsigned(2)? as i64),
            b'J' => signed(self.take(4)?)?,
            0x8a => signed(self.counted(1)?)?,
            b'G' => Object::Float(f64::from_bits((self.unsigned(8)? as u64).swap_bytes())),
            0x8c | b'U' => text(self.counted(1)?),
            b'X' | b'T' => text(self.counted(4)?),
            0x8d => text(self.counted(8)?),
            b'C' => Object::Bytes(self.counted(1)?.into()),
            b'B' => Object::Bytes(self.counted(4)?.into()),
            0x8e | 0x96 => Object::Bytes(self.counted(8)?.into()),
            b')' => {
                let tuple = self.empty_tuple.unwrap_or_else(|| self.add(Object::List(Vec::new())));
                self.stack.push(*self.empty_tuple.insert(tuple));
                return Ok(());
            }
            b']' | 0x8f => Object::List(Vec::new()),
            b'}' => Object::Dict(Vec::new()),
            0x85..=0x87 => Object::List(self.pop_many(usize::from(opcode - 0x84))?),
            b't' | b'l' | 0x91 => Object::List(self.pop_marked()?),
            b'c' => Object::Global((self.line()?, self.line()?).into()),
            0x93 => {
                match self
                    .pop_many(2)?
                    .iter()
                    .map(|id| &self.objects[id.0 as usize])
                    .collect::<Vec<_>>()[..]
                {
                    [Object::Text(module), Object::Text(name)]
                        if module.len() + name.len() < 1024 =>
                    {
                        Object::Global((module.to_string(), name.to_string()).into())
                    }
                    _ => return Err(BROKEN.into()),
                }
            }
            // REDUCE and NEWOBJ, where Python would call something.
            b'R' | 0x81 => Object::Call {
                arguments: self.pop()?,
                callee: self.pop()?,
                state: None,
                entries: None,
            },
            _ => {
                return Err(Refusal::Broken(format!(
                    "it uses the pickle opcode {opcode:#04x}, which plain data does not need"
                )));
            }
        };
        let id = match object {
            Object::Int(number) if let Some(&id) = self.integers.get(&number) => id,
            Object::Int(number @ 0..SHARED_INTEGERS) => {
                let id = self.add(object);
                *self.integers.entry(number).or_insert(id)
            }
            _ => self.add(object),
        };
        self.stack.push(id);
        Ok(())
    }

    fn add(&mut self, object: Object) -> Id {
        self.objects.push(object);
        Id(self.objects.len() as u32 - 1)
    }

    fn mark_or_memo(&mut self, opcode: u8) -> Outcome<()> {
        let slot = match opcode {
            b'q' | b'h' => self.unsigned(1)?,
            b'r' | b'j' => self.unsigned(4)?,
            _ => self.memo.len() + self.sparse_memo.len(),
        };
        match opcode {
            b'(' => self.marks.push(self.stack.len()),
            b'h' | b'j' => {
                let kept = self.memo.get(slot).or_else(|| self.sparse_memo.get(&slot));
                self.stack.push(*kept.ok_or(BROKEN)?)
            }
            _ => match (*self.stack.last().ok_or(BROKEN)?, slot.cmp(&self.memo.len())) {
                (top, Ordering::Less) => self.memo[slot] = top,
                (top, Ordering::Equal) => self.memo.push(top),
                (top, Ordering::Greater) => _ = self.sparse_memo.insert(slot, top),
            },
        }
        Ok(())
    }

    /// APPEND(S), ADDITEMS, SETITEM(S) and BUILD.
    fn fill(&mut self, opcode: u8) -> Outcome<()> {
        let items = match opcode {
            b'a' | b'b' => self.pop_many(1),
            b's' => self.pop_many(2),
            _ => self.pop_marked(),
        }?;
        let (top, spare) = (*self.stack.last().ok_or(BROKEN)?, Id(self.objects.len() as u32));
        let mut target = top.0 as usize;
        if let (b's' | b'u', Object::Call { entries, .. }) = (opcode, &mut self.objects[target]) {
            target = entries.get_or_insert(spare).0 as usize;
            self.objects.extend((target == spare.0 as usize).then_some(Object::Dict(Vec::new())));
        }
        match (opcode, &mut self.objects[target]) {
            (b'b', Object::Call { state, .. }) => *state = Some(items[0]),
            (b's' | b'u', Object::Dict(entries)) if items.len() % 2 == 0 => entries.extend(items),
            (b'a' | b'e' | 0x90, Object::List(list)) => list.extend(items),
            _ => return Err("it fills an object that is not plain data".into()),
        }
        Ok(())
    }

    fn take(&mut self, count: usize) -> Outcome<&'a [u8]> {
        Ok(self.input.split_off(..count).ok_or(BROKEN)?)
    }

    fn unsigned(&mut self, bytes: usize) -> Outcome<usize> {
        Ok(self.take(bytes)?.iter().rev().fold(0, |value, &byte| value << 8 | usize::from(byte)))
    }

    /// Bytes after their length, which is checked before anything is allocated.
    fn counted(&mut self, length_bytes: usize) -> Outcome<&'a [u8]> {
        let length = self.unsigned(length_bytes)?;
        self.take(length)
    }

    fn line(&mut self) -> Outcome<String> {
        let line = self.take(memchr::memchr(b'\n', self.input).ok_or(BROKEN)? + 1)?;
        Ok(String::from_utf8_lossy(line.trim_ascii_end()).into_owned())
    }

    fn pop(&mut self) -> Outcome<Id> {
        Ok(self.stack.pop().ok_or(BROKEN)?)
    }

    fn pop_many(&mut self, count: usize) -> Outcome<Vec<Id>> {
        Ok(self.stack.split_off(self.stack.len().checked_sub(count).ok_or(BROKEN)?))
    }

    fn pop_marked(&mut self) -> Outcome<Vec<Id>> {
        let mark = self.marks.pop().ok_or(BROKEN)?;
        self.pop_many(self.stack.len().checked_sub(mark).ok_or(BROKEN)?)
    }
}

fn text(bytes: &[u8]) -> Object {
    Object::Text(String::from_utf8_lossy(bytes).into())
}

fn signed(bytes: &[u8]) -> Outcome<Object> {
    if bytes.len() > 16 {
        return Err("it holds an integer of more than 128 bits".into());
    }
    let sign = if bytes.last().is_some_and(|&top| top >= 0x80) { -1 } else { 0 };
    let number = bytes.iter().rev().fold(sign, |value, &byte| value << 8 | i128::from(byte));
    Ok(number.try_into().map_or_else(|_| Object::WideInt(number.into()), Object::Int))
}
