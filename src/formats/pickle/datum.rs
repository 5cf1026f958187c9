//! A pickled object as a datum. An instance is its attributes, and a numpy array is nested lists.

use super::{Id, Object, Pickle};
use crate::formats::{Datum, Entries};

const MAX_DEPTH: usize = 64;
/// Shared objects let a tiny pickle stand for a vast value. A value costs 8, and text its length.
const BUDGET: usize = 16 << 20;

type Outcome<T> = Result<T, String>;

struct Converter<'a> {
    pickle: &'a Pickle,
    budget: usize,
}

impl Pickle {
    pub fn to_datum(&self, id: Id) -> Outcome<Datum> {
        Converter { pickle: self, budget: BUDGET }.value(id, 0)
    }

    /// Protocol 2 has no bytes, and writes them as a call that encodes text as Latin-1.
    fn bytes(&self, id: Id) -> Option<Vec<u8>> {
        match self.object(id) {
            Object::Bytes(bytes) => Some(bytes.to_vec()),
            Object::Call { arguments, .. } => match self.items(*arguments)?.first() {
                Some(&text) => self.text(text)?.chars().map(|c| u8::try_from(c).ok()).collect(),
                None => Some(Vec::new()),
            },
            _ => None,
        }
    }

    /// The elements of a numpy array or scalar.
    fn numbers(&self, dtype: Id, bytes: Id) -> Option<Vec<Datum>> {
        let Object::Call { arguments, state, .. } = self.object(dtype) else { return None };
        let (kind, size) = self.text(*self.items(*arguments)?.first()?)?.split_at_checked(1)?;
        let size = size.parse().ok().filter(|size| [1, 2, 4, 8].contains(size))?;
        self.text(*self.items((*state)?)?.get(1)?).filter(|&order| order != ">")?;
        let element = |bytes: &[u8]| {
            let bits = bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
            Some(match (kind, size) {
                ("b", 1) => Datum::Bool(bits != 0),
                ("u", _) => i128::from(bits).into(),
                ("i", _) => Datum::Int((bits << (64 - 8 * size)) as i64 >> (64 - 8 * size)),
                ("f", 2) => Datum::Float(half::f16::from_bits(bits as u16).into()),
                ("f", 4) => Datum::Float(f32::from_bits(bits as u32).into()),
                ("f", 8) => Datum::Float(f64::from_bits(bits)),
                _ => return None,
            })
        };
        self.bytes(bytes)
            .filter(|bytes| bytes.len() / size <= BUDGET / 8)?
            .chunks_exact(size)
            .map(element)
            .collect()
    }
}

impl Converter<'_> {
    fn spend(&mut self, cost: usize) -> Outcome<()> {
        self.budget = self
            .budget
            .checked_sub(cost)
            .ok_or(format!("it is larger than {} MiB", BUDGET >> 20))?;
        Ok(())
    }

    fn value(&mut self, id: Id, depth: usize) -> Outcome<Datum> {
        let depth = (depth < MAX_DEPTH)
            .then_some(depth + 1)
            .ok_or(format!("it is nested more than {MAX_DEPTH} deep, or holds itself"))?;
        let pickle = self.pickle;
        self.spend(8 + pickle.text(id).map_or(0, str::len))?;
        Ok(match pickle.object(id) {
            Object::None => Datum::Null,
            Object::Bool(flag) => Datum::Bool(*flag),
            Object::Int(n) => Datum::Int(*n),
            Object::WideInt(n) => (**n).into(),
            Object::Float(x) => Datum::Float(*x),
            Object::Text(text) => text[..].into(),
            Object::Bytes(bytes) => self.spend(bytes.len()).map(|()| bytes[..].into())?,
            Object::List(items) => {
                items.iter().map(|&item| self.value(item, depth)).collect::<Outcome<_>>()?
            }
            Object::Dict(entries) => self.object(entries, depth)?,
            Object::Global(path) => {
                let (module, name) = &**path;
                return Err(format!("it refers to `{module}.{name}`, which is code and not data"));
            }
            Object::Call { callee, arguments, state, entries } => {
                let Object::Global(path) = pickle.object(*callee) else {
                    return Err("it holds a call".to_owned());
                };
                let (module, name) = &**path;
                let arguments = pickle.items(*arguments).unwrap_or_default();
                let parts = state.and_then(|state| pickle.items(state)).unwrap_or_default();
                let is_c_order = |order: Id| {
                    matches!(pickle.object(order), Object::Bool(false))
                        || pickle.text(order) == Some("C")
                };
                match (module.starts_with("numpy"), name.as_str(), arguments, parts) {
                    (true, "scalar", &[dtype, bytes], _) => self.array(None, dtype, bytes)?,
                    (true, "_frombuffer", &[bytes, dtype, shape, order], _)
                    | (true, "_reconstruct", _, &[_, shape, dtype, order, bytes])
                        if is_c_order(order) =>
                    {
                        self.array(Some(shape), dtype, bytes)?
                    }
                    (_, "OrderedDict" | "defaultdict", ..) => match entries {
                        Some(entries) => self.value(*entries, depth)?,
                        None => Entries::new().into(),
                    },
                    (_, "set" | "frozenset", &[items], _) => self.value(items, depth)?,
                    _ => match state.map(|state| pickle.object(state)) {
                        Some(Object::Dict(attributes)) => self.object(attributes, depth)?,
                        _ => {
                            return Err(format!(
                                "it needs `{module}.{name}` to be called, which is never done"
                            ));
                        }
                    },
                }
            }
        })
    }

    fn object(&mut self, entries: &[Id], depth: usize) -> Outcome<Datum> {
        let entry = |pair: &[Id]| {
            let key = self.value(pair[0], depth)?;
            Ok((
                key.as_str().map_or_else(|| key.to_string(), str::to_owned),
                self.value(pair[1], depth)?,
            ))
        };
        entries.chunks_exact(2).map(entry).collect::<Outcome<Entries>>().map(Datum::from)
    }

    fn array(&mut self, shape: Option<Id>, dtype: Id, bytes: Id) -> Outcome<Datum> {
        let odd =
            || "it holds a numpy array that is not of plain numbers, or is too large".to_owned();
        let mut values = self.pickle.numbers(dtype, bytes).ok_or_else(odd)?;
        let sizes = shape.and_then(|shape| self.pickle.items(shape)).unwrap_or_default();
        if sizes.len() > MAX_DEPTH || values.is_empty() {
            return if values.is_empty() { Ok(Datum::List(values)) } else { Err(odd()) };
        }
        for size in sizes.iter().rev() {
            self.spend(8 * values.len())?;
            let Object::Int(size @ 1..=0xffff_ffff) = *self.pickle.object(*size) else {
                return Err(odd());
            };
            values = values.chunks(size as usize).map(|part| Datum::List(part.to_vec())).collect();
        }
        values.pop().filter(|_| values.is_empty()).ok_or_else(odd)
    }
}
