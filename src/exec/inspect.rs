//! Looking into a tensor: its statistics, a plane of it, and saving it.

use std::collections::HashMap;
use std::path::Path;

use candle_core::{DType, Tensor};
use rayon::prelude::*;

use crate::device::failed;
use crate::diagnostic::{Code, Diagnostic, Result, words};
use crate::formats;
use crate::layout::python_index;

/// How many values are widened at a time.
const BLOCK: usize = 1 << 15;
const ENDS: usize = 8;

/// Accumulated in f64. NaNs and infinities count only as such.
#[derive(Clone, Debug, Default)]
pub struct Statistics {
    pub shape: Vec<usize>,
    pub finite: usize,
    pub zeros: usize,
    pub nans: usize,
    pub infinities: usize,
    pub min: f64,
    pub max: f64,
    pub sum: f64,
    pub squares: f64,
    /// The flat index of the first value that is not finite, or else of the largest.
    peak: usize,
    pub first: Vec<f64>,
    pub last: Vec<f64>,
}

/// What `visit` gives for each block of the values, in order.
fn of_each_block<T: Send>(tensor: &Tensor, visit: impl Fn(Vec<f64>) -> T + Sync) -> Result<Vec<T>> {
    let flat = tensor.flatten_all().map_err(failed)?;
    let block = |start: usize| {
        let values = flat.narrow(0, start, BLOCK.min(flat.elem_count() - start))?;
        Ok(visit(values.to_dtype(DType::F64)?.to_vec1()?))
    };
    let blocks = (0..flat.elem_count()).into_par_iter().step_by(BLOCK).map(block);
    blocks.collect::<candle_core::Result<_>>().map_err(failed)
}

impl Statistics {
    pub fn of(tensor: &Tensor) -> Result<Self> {
        let blocks = of_each_block(tensor, |values| Self::of_values(&values))?.into_iter();
        Ok(blocks
            .reduce(Self::followed_by)
            .unwrap_or(Self::of_values(&[]))
            .with_shape(tensor.dims()))
    }

    fn of_values(values: &[f64]) -> Self {
        let mut all = Self { min: f64::INFINITY, max: f64::NEG_INFINITY, ..Self::default() };
        for &x in values.iter().filter(|x| x.is_finite()) {
            all.min = if x < all.min { x } else { all.min };
            all.max = if x > all.max { x } else { all.max };
            (all.sum, all.squares) = (all.sum + x, all.squares + x * x);
            (all.finite, all.zeros) = (all.finite + 1, all.zeros + usize::from(x == 0.0));
        }
        all.nans = values.iter().filter(|x| x.is_nan()).count();
        all.infinities = values.len() - all.finite - all.nans;
        let largest = if all.finite < values.len() { f64::INFINITY } else { all.absmax() };
        all.peak = values.iter().position(|x| x.is_nan() || x.abs() == largest).unwrap_or(0);
        all.first = values[..values.len().min(ENDS)].to_vec();
        all.last = values[values.len().saturating_sub(ENDS)..].to_vec();
        all
    }

    fn followed_by(mut self, later: Self) -> Self {
        let is_finite = |it: &Self| it.nans + it.infinities == 0;
        if is_finite(&self) && (!is_finite(&later) || later.absmax() > self.absmax()) {
            self.peak = self.finite + later.peak;
        }
        self.last.extend(&later.last);
        self.last.drain(..self.last.len().saturating_sub(ENDS));
        self.joined(&later)
    }

    /// Of these values and `later` ones, in no particular arrangement.
    pub fn joined(self, later: &Self) -> Self {
        Self {
            finite: self.finite + later.finite,
            zeros: self.zeros + later.zeros,
            nans: self.nans + later.nans,
            infinities: self.infinities + later.infinities,
            min: self.min.min(later.min),
            max: self.max.max(later.max),
            sum: self.sum + later.sum,
            squares: self.squares + later.squares,
            ..self
        }
    }

    pub fn with_shape(self, shape: &[usize]) -> Self {
        Self { shape: shape.to_vec(), ..self }
    }

    pub fn mean(&self) -> f64 {
        self.sum / self.finite as f64
    }

    pub fn deviation(&self) -> f64 {
        (self.squares / self.finite as f64 - self.mean().powi(2)).max(0.0).sqrt()
    }

    pub fn absmax(&self) -> f64 {
        self.max.max(-self.min).max(0.0)
    }

    /// The slice that picks the plane with the most striking value.
    pub fn peak_plane(&self) -> String {
        let stride = |dim: usize| self.shape[dim + 1..].iter().product::<usize>().max(1);
        words::join(
            (0..self.shape.len().saturating_sub(2))
                .map(|dim| self.peak / stride(dim) % self.shape[dim].max(1)),
            ",",
        )
    }

    /// How many finite values fall into each of `buckets` equal parts from `min` to `max`.
    pub fn histogram(&self, tensor: &Tensor, buckets: usize) -> Result<Vec<u64>> {
        let width = (self.max - self.min) / buckets as f64;
        let blocks = of_each_block(tensor, |values| {
            let mut counts = vec![0; buckets];
            for x in values.into_iter().filter(|x| x.is_finite()) {
                counts[(((x - self.min) / width) as usize).min(buckets - 1)] += 1;
            }
            counts
        })?;
        Ok((0..buckets).map(|bucket| blocks.iter().map(|counts| counts[bucket]).sum()).collect())
    }
}

/// Two dims of a tensor, with the others fixed.
pub struct Plane {
    /// As Python would write it: `[0, 4:8, :]`.
    pub index: String,
    /// The index of its first row and of its first column.
    pub origin: [usize; 2],
    pub values: Tensor,
}

impl Plane {
    /// `slice` is an index or a range for each of the first dims. Dims too many are fixed at their start.
    pub fn of(tensor: &Tensor, slice: &str) -> std::result::Result<Self, String> {
        let parts: Vec<_> =
            slice.trim_matches(['[', ']', ' ']).split_terminator(',').map(str::trim).collect();
        if parts.len() > tensor.rank() {
            return Err(format!(
                "the slice [{slice}] is too long for {}",
                words::count(tensor.rank(), "dim")
            ));
        }
        let mut picks = Vec::new();
        for (dim, &len) in tensor.dims().iter().enumerate() {
            let part = parts.get(dim).copied().unwrap_or(":");
            let edge = |text: &str, open: usize| match text.trim() {
                "" => Some(open),
                text => text
                    .parse()
                    .ok()
                    .map(|n: i64| python_index(n, len).unwrap_or(if n < 0 { 0 } else { len })),
            };
            let pick = match part.split_once(':') {
                Some((from, to)) => {
                    edge(from, 0).zip(edge(to, len)).map(|(from, to)| (from..to, false))
                }
                None => part
                    .parse()
                    .ok()
                    .and_then(|n| python_index(n, len))
                    .map(|at| (at..at + 1, true)),
            };
            picks.push(
                pick.filter(|(range, _)| !range.is_empty())
                    .ok_or(format!("`{part}` picks nothing of dim {dim}, which has size {len}"))?,
            );
        }
        let open: Vec<_> = (0..picks.len()).filter(|&dim| !picks[dim].1).collect();
        let (fixed, shown) = open.split_at(open.len().saturating_sub(2));
        fixed
            .iter()
            .for_each(|&dim| picks[dim] = (picks[dim].0.start..picks[dim].0.start + 1, true));
        let side = |back: usize| {
            shown.len().checked_sub(back).map_or(0..1, |at| picks[shown[at]].0.clone())
        };
        let (rows, columns) = (side(2), side(1));
        let narrowed =
            picks.iter().enumerate().try_fold(tensor.clone(), |narrowed, (dim, (range, _))| {
                narrowed.narrow(dim, range.start, range.len())
            });
        let values = narrowed
            .and_then(|narrowed| narrowed.reshape((rows.len(), columns.len())))
            .map_err(|error| failed(error).message)?;
        let text =
            |((range, is_fixed), &len): (&(std::ops::Range<usize>, bool), &usize)| match is_fixed {
                true => range.start.to_string(),
                false if range.len() == len => ":".to_owned(),
                false => format!("{}:{}", range.start, range.end),
            };
        Ok(Self {
            index: words::list(picks.iter().zip(tensor.dims()).map(text)),
            origin: [rows.start, columns.start],
            values,
        })
    }

    /// The top left corner, up to this size.
    pub fn corner(&self, rows: usize, columns: usize) -> Result<Vec<Vec<f64>>> {
        let corner = || {
            let (height, width) = self.values.dims2()?;
            self.values
                .narrow(0, 0, rows.min(height))?
                .narrow(1, 0, columns.min(width))?
                .to_dtype(DType::F64)?
                .to_vec2()
        };
        corner().map_err(failed)
    }

    /// At most this many cells, each with the value of largest magnitude in its block, or a NaN.
    pub fn pooled(&self, rows: usize, columns: usize) -> Result<Vec<Vec<f64>>> {
        let (height, width) = self.values.dims2().map_err(failed)?;
        let (rows, columns) = (rows.min(height), columns.min(width));
        let mut cells = vec![vec![0f64; columns]; rows];
        for row in 0..height {
            let values = self.values.get(row).and_then(|row| row.to_dtype(DType::F64)?.to_vec1());
            for (column, x) in values.map_err(failed)?.into_iter().enumerate() {
                let cell: &mut f64 = &mut cells[row * rows / height][column * columns / width];
                *cell = if f64::is_nan(x) || x.abs() > cell.abs() { x } else { *cell };
            }
        }
        Ok(cells)
    }
}

/// Writes a new `.safetensors` or `.npy` file. The latter holds one tensor.
pub fn save(path: &Path, tensors: HashMap<String, Tensor>) -> Result<()> {
    let ending = path.extension().unwrap_or_default().to_ascii_lowercase();
    let only = tensors.values().next().filter(|_| tensors.len() == 1);
    formats::write_new(path, |file| match (ending.to_str(), only) {
        (Some("safetensors"), _) => {
            let dense = tensors
                .iter()
                .map(|(name, tensor)| Ok((name, tensor.contiguous()?)))
                .collect::<candle_core::Result<Vec<_>>>();
            let bytes = safetensors::serialize(dense.map_err(failed)?, None)
                .map_err(|error| Diagnostic::new(Code::BadArgument, error.to_string()))?;
            std::fs::write(file, bytes).map_err(|error| formats::unwritable(path, &error))
        }
        (Some("npy"), Some(tensor)) => tensor.write_npy(file).map_err(|error| {
            formats::unwritable(path, &std::io::Error::other(failed(error).message))
        }),
        _ => Err(Diagnostic::new(
            Code::BadArgument,
            format!("cannot save {} as {}", words::count(tensors.len(), "tensor"), path.display()),
        )
        .help("name a .safetensors file, or for one tensor a .npy file")),
    })
}
