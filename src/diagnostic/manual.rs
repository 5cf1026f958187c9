//! What the docs say about a code, for `explain`.

use std::sync::LazyLock;

use regex::Regex;

use super::Code;

const MEANINGS: &str = include_str!("../../docs/diagnostics.md");
const BACKGROUNDS: &str = include_str!("../../docs/verdicts.md");

pub struct Background {
    /// Each is running text, or a list's items.
    pub paragraphs: Vec<Vec<String>>,
    /// A config that has the fault.
    pub example: &'static str,
}

fn without_links(markdown: &str) -> String {
    static LINK: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"\[([^\]]+)\]\([^)]+\)").ok());
    LINK.as_ref().map_or(markdown.into(), |link| link.replace_all(markdown, "$1")).into_owned()
}

impl Code {
    pub fn meaning(self) -> String {
        let start = format!("| `{}` | {} | ", self.name(), self.severity());
        let row = MEANINGS.lines().find_map(|row| row.strip_prefix(&start));
        without_links(row.unwrap_or_default().trim_end_matches([' ', '|']))
    }

    pub fn background(self) -> Option<Background> {
        let section = BACKGROUNDS
            .split("\n## ")
            .find_map(|section| section.strip_prefix(self.name())?.strip_prefix('\n'))?;
        let (text, example) = section.split_once("```toml\n")?;
        let items = |block: &str| {
            let marked = without_links(block.trim())
                .replace("\n- ", "\0- ")
                .replace("\n  ", " ")
                .replace('\n', " ");
            marked.split('\0').map(str::to_owned).collect()
        };
        let paragraphs = text.trim().split("\n\n").map(items).collect();
        Some(Background { paragraphs, example: example.split_once("```")?.0 })
    }
}

#[cfg(test)]
mod tests {
    use super::Code;

    #[test]
    fn every_code_is_documented_with_its_severity() {
        for code in Code::ALL {
            assert_ne!(code.meaning(), "", "docs/diagnostics.md lacks {}", code.name());
        }
    }
}
