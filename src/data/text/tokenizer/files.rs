//! The files that make up a tokenizer. While these are equal, so is the tokenizer.

use crate::diagnostic::{Code, Problems, Result, Severity};
use crate::formats::{self, Repo, Stamp};

#[derive(Clone, Debug, PartialEq)]
pub struct TokenizerFiles {
    pub(super) main: Stamp,
    /// The user named `tokenizer.json` itself, so no class rebuilds it.
    pub(super) is_bare: bool,
    pub(super) hub_name: Option<String>,
    pub(super) config: Option<Stamp>,
    /// The model's config, whose type has a say in the class.
    pub(super) model: Option<Stamp>,
    /// transformers reads these two only if `config` does not list the added tokens.
    pub(super) special_tokens: Option<Stamp>,
    pub(super) added_tokens: Option<Stamp>,
    /// By name. If there are any, they replace the templates in `config`.
    pub(super) templates: Vec<(&'static str, Stamp)>,
}

impl TokenizerFiles {
    /// `beside` is for a model's repository, whose main file is not the tokenizer.
    pub fn find(repo: &Repo, beside: bool) -> Result<Self> {
        let name = "tokenizer.json";
        let main = if beside { repo.file(name)? } else { repo.main_file(name)? };
        let main = main.ok_or_else(|| repo.lacks(name, Code::NoTokenizer))?;
        let config = repo.file("tokenizer_config.json")?;
        let lists_tokens = config.as_ref().is_some_and(|config| {
            let settings = formats::read_json(&config.path, Code::BadTokenizer);
            settings.is_ok_and(|settings| settings.contains_key("added_tokens_decoder"))
        });
        let older_file = |name| if lists_tokens { Ok(None) } else { repo.file(name) };
        Ok(Self {
            main,
            is_bare: !beside && repo.is_one_file(),
            hub_name: repo.hub_name().map(str::to_lowercase),
            config,
            model: repo.file("config.json")?,
            special_tokens: older_file("special_tokens_map.json")?,
            added_tokens: older_file("added_tokens.json")?,
            templates: Vec::new(),
        })
    }

    pub fn find_templates(&mut self, repo: &Repo, problems: &mut Problems) -> Result<()> {
        let default = repo.file("chat_template.jinja")?;
        // Python does not cache this file's absence, so a machine with no network cannot know of it.
        let for_tools = repo.file("additional_chat_templates/tool_use.jinja");
        let for_tools = problems.keep(for_tools.map_err(|error| error.severity(Severity::Note)));
        let found = [("default", default), ("tool_use", for_tools.flatten())];
        self.templates = found.into_iter().filter_map(|(name, file)| Some((name, file?))).collect();
        Ok(())
    }

    pub fn use_template(&mut self, file: Stamp) {
        self.templates = vec![("default", file)];
    }
}
