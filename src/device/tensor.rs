//! A row's values with the rule for filling them out, or a stacked batch of them.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::cuda::Resident;
use super::{DType, Element, Scalar};
use crate::config::{FromValue, Value};
use crate::diagnostic::{Code, Diagnostic, Result, words};

/// An immutable array of numbers. Cloning it copies no values.
///
/// ```
/// use shardscope::{DType, Scalar, Tensor};
///
/// let tensor = Tensor::new(&[2, 2], &[1_i64, 2, 3, 4])?;
/// assert_eq!((tensor.dtype(), tensor.shape()), (DType::I64, &[2, 2][..]));
/// assert_eq!(tensor.values()?[2], Scalar::Int(3));
/// # Ok::<(), shardscope::Diagnostic>(())
/// ```
#[derive(Clone, Debug)]
pub struct Tensor {
    pub(super) dtype: DType,
    pub(super) shape: Vec<usize>,
    pub(super) values: Values,
    pub(super) pad: Option<Pad>,
    /// Longer rows in its batch do not widen it: it is as wide as `pad` alone makes it.
    pub(super) keeps_width: bool,
    /// Its first dim is filled out to the batch's largest, and to this, with copies of its first entry.
    pub(super) choices: Option<usize>,
}

#[derive(Clone, Debug)]
pub(super) enum Values {
    /// Little-endian elements.
    Bytes(Arc<Vec<u8>>),
    /// Token ids as the tokenizer gives them. They are widened when stacked.
    Tokens(Arc<[u32]>),
    /// A mask, which is made when stacked.
    Ones,
    /// Each element's index on the last dim, made likewise.
    Positions,
    OnGpu(Resident),
}

/// Fills the last dim out to the batch's longest row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Pad {
    pub value: i64,
    pub side: Side,
    /// Fill to this length even if every row is shorter.
    pub at_least: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Side {
    Left,
    #[default]
    Right,
}

impl FromValue for Side {
    fn from_value(value: &Value) -> Result<Self> {
        value.choice(&[("left", Self::Left), ("right", Self::Right)])
    }
}

impl Tensor {
    /// A tensor of `shape`, from its values in row-major order. Fails unless they fill it exactly.
    pub fn new<T: Element>(shape: &[usize], values: &[T]) -> Result<Self> {
        if shape.iter().try_fold(1usize, |n, &size| n.checked_mul(size)) != Some(values.len()) {
            let (values, shape) = (words::count(values.len(), "value"), words::dims(shape));
            return Err(Diagnostic::new(
                Code::BadOperands,
                format!("{values} cannot fill {shape}"),
            ));
        }
        Ok(Self::from_scalars(T::DTYPE, shape.to_vec(), values.iter().map(|value| value.scalar())))
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each dim.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// All of its values, in row-major order. Only copying them back from a GPU can fail.
    pub fn values(&self) -> Result<Vec<Scalar>> {
        self.read(0..self.len())
    }

    pub(crate) fn from_scalars(
        dtype: DType,
        shape: Vec<usize>,
        values: impl Iterator<Item = Scalar>,
    ) -> Self {
        Self::plain(dtype, shape, Values::Bytes(Arc::new(encode(dtype, values))))
    }

    pub(crate) fn from_bytes(dtype: DType, shape: Vec<usize>, bytes: &[u8]) -> Self {
        Self::plain(dtype, shape, Values::Bytes(Arc::new(bytes.to_vec())))
    }

    pub(crate) fn tokens(ids: Arc<[u32]>) -> Self {
        Self::plain(DType::I64, vec![ids.len()], Values::Tokens(ids))
    }

    pub(crate) fn ones(dtype: DType, shape: Vec<usize>) -> Self {
        Self::plain(dtype, shape, Values::Ones)
    }

    pub(crate) fn positions(len: usize) -> Self {
        Self::plain(DType::I64, vec![len], Values::Positions)
    }

    pub(super) fn plain(dtype: DType, shape: Vec<usize>, values: Values) -> Self {
        Self { dtype, shape, values, pad: None, keeps_width: false, choices: None }
    }

    /// Takes its first dim for the choices of a multiple-choice row.
    pub(crate) fn with_choices_up_to(&self, count: usize) -> Result<Self> {
        let mut filled = self.clone();
        // One dim cannot be filled in two ways, so its own padding is made real first.
        if let (Some(pad), [len]) = (self.pad, &self.shape[..]) {
            let (shape, padding) = (self.filled_shape(), Scalar::Int(pad.value));
            let values =
                self.read(0..*len)?.into_iter().chain(std::iter::repeat(padding)).take(shape[0]);
            filled = Self::from_scalars(self.dtype, shape, values);
        }
        Ok(Self { choices: Some(count), ..filled })
    }

    /// Filled out on the right to `width`, and no further.
    pub(crate) fn filled_to(self, width: usize, value: i64) -> Self {
        Self { keeps_width: true, ..self.padded(Pad { value, side: Side::Right, at_least: width }) }
    }

    /// Its shape in a batch of its own.
    pub(crate) fn filled_shape(&self) -> Vec<usize> {
        let mut shape = self.shape.clone();
        if let (Some(pad), Some(width)) = (self.pad, shape.last_mut()) {
            *width = pad.at_least.max(*width);
        }
        shape
    }

    /// Its shape in any batch, with `None` for a size that depends on the other rows.
    pub(crate) fn settled_shape(&self) -> Vec<Option<usize>> {
        let is_open = |dim| {
            (dim == 0 && self.choices.is_some())
                || (dim + 1 == self.shape.len() && self.pad.is_some() && !self.keeps_width)
        };
        self.filled_shape()
            .into_iter()
            .enumerate()
            .map(|(dim, size)| (!is_open(dim)).then_some(size))
            .collect()
    }

    pub(crate) fn padded(self, pad: Pad) -> Self {
        Self { pad: Some(pad), ..self }
    }

    pub(crate) fn pad(&self) -> Option<Pad> {
        self.pad
    }

    pub(crate) fn cast(&self, dtype: DType) -> Result<Self> {
        Ok(Self::from_scalars(dtype, self.shape.clone(), self.values()?.into_iter()))
    }

    pub(crate) fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// The elements in `range` of the flattened tensor. From a GPU, only these come back.
    pub(crate) fn read(&self, range: Range<usize>) -> Result<Vec<Scalar>> {
        Ok(self
            .bytes(range)?
            .chunks_exact(self.dtype.size())
            .map(|element| self.dtype.decode(element))
            .collect())
    }

    /// As [`Self::read`], in little-endian form.
    pub(crate) fn bytes(&self, range: Range<usize>) -> Result<Cow<'_, [u8]>> {
        let (size, width) = (self.dtype.size(), self.shape.last().copied().unwrap_or(1));
        let span = range.start * size..range.end * size;
        let made = |value: &dyn Fn(usize) -> i64| {
            encode(self.dtype, range.clone().map(|index| Scalar::Int(value(index))))
        };
        Ok(match &self.values {
            Values::Bytes(bytes) => Cow::Borrowed(&bytes[span]),
            Values::OnGpu(resident) => resident.download(span)?.into(),
            Values::Tokens(ids) => made(&|index| ids[index].into()).into(),
            Values::Ones => made(&|_| 1).into(),
            Values::Positions => made(&|index| (index % width) as i64).into(),
        })
    }
}

fn encode(dtype: DType, values: impl Iterator<Item = Scalar>) -> Vec<u8> {
    values
        .flat_map(|value| dtype.encode(value).to_le_bytes().into_iter().take(dtype.size()))
        .collect()
}

/// `i64[2,3] [1, 2, 3, ...]`: the type, the shape and the first values.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const SHOWN: usize = 8;
        let first = self.read(0..self.len().min(SHOWN)).unwrap_or_default();
        let more = (self.len() > first.len()).then(|| "...".to_owned());
        let values = words::list(first.iter().map(Scalar::to_string).chain(more));
        write!(f, "{}{} {values}", self.dtype.short(), words::dims(&self.shape))
    }
}
