//! Small pieces of English that messages share.

use std::fmt::Display;

/// `1 row`, `2,048 rows`.
pub fn count(n: usize, noun: &str) -> String {
    let plural = match noun.strip_suffix("axis") {
        _ if n == 1 => noun.to_owned(),
        Some(start) => format!("{start}axes"),
        None if noun.ends_with("entry") => noun.replace("entry", "entries"),
        None if noun.ends_with("batch") => format!("{noun}es"),
        None => format!("{noun}s"),
    };
    format!("{} {plural}", thousands(n))
}

pub fn thousands(n: usize) -> String {
    let digits = n.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    join(groups, ",")
}

/// `512 B`, `1.5 MiB`.
pub fn bytes(n: usize) -> String {
    match (n.max(1).ilog2() / 10).min(4) {
        0 => format!("{n} B"),
        unit => format!(
            "{:.1} {}iB",
            n as f64 / (1u64 << (10 * unit)) as f64,
            ["K", "M", "G", "T"][unit as usize - 1]
        ),
    }
}

/// Four significant digits, or all of a whole number: `0.1235`, `1.24e-5`, `49152`.
pub fn number(x: f64) -> String {
    match x.abs() {
        size if !size.is_finite() || (x.fract() == 0.0 && size < 1e9) => x.to_string(),
        size @ 1e-3..1e4 => format!("{x:.0$}", (3.0 - size.log10().floor()) as usize),
        _ => format!("{x:.2e}"),
    }
}

/// `35 µs`, `1.2 ms`.
pub fn duration(time: std::time::Duration) -> String {
    match time.as_micros() {
        micros @ ..1000 => format!("{micros} µs"),
        micros => format!("{:.1} ms", micros as f64 / 1000.0),
    }
}

pub fn join<T: Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// `1, 2 or 4`.
pub fn either<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    let all = join(items, ", ");
    all.rsplit_once(", ").map_or(all.clone(), |(others, last)| format!("{others} or {last}"))
}

/// `layers.*.mlp` for `layers.12.mlp`.
pub fn unnumbered(name: &str) -> String {
    join(name.split('.').map(|part| if part.parse::<usize>().is_ok() { "*" } else { part }), ".")
}

/// `[0, -1]`, as Python prints a list.
pub fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    format!("[{}]", join(items, ", "))
}

/// `[8,512]`, the compact form for shapes.
pub fn dims<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    format!("[{}]", join(items, ","))
}

/// The candidate that `word` is most likely a misspelling of.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word: String = word.to_lowercase().chars().take(200).collect();
    let likeness = |name: &str| strsim::normalized_damerau_levenshtein(&word, &name.to_lowercase());
    let scored = candidates.into_iter().map(|name| (likeness(name), name));
    let best = scored.reduce(|best, next| if next.0 > best.0 { next } else { best })?;
    (best.0 >= 0.5).then_some(best.1)
}

/// Help for a word that is none of `known`.
pub fn suggest<'a>(word: &str, known: impl IntoIterator<Item = &'a str> + Clone) -> String {
    match nearest(word, known.clone()) {
        Some(name) => format!("did you mean `{name}`?"),
        None => format!("expected one of: {}", join(known.into_iter().take(24), ", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_read_as_english() {
        assert_eq!(count(1, "row"), "1 row");
        assert_eq!(count(1_234_567, "row"), "1,234,567 rows");
        assert_eq!(count(2, "mesh axis"), "2 mesh axes");
        assert_eq!(count(0, "entry"), "0 entries");
    }

    #[test]
    fn a_suggestion_is_made_only_for_a_near_miss() {
        assert_eq!(suggest("batchsize", ["seed", "batch_size"]), "did you mean `batch_size`?");
        assert_eq!(suggest("zzz", ["seed", "shuffle"]), "expected one of: seed, shuffle");
    }
}
