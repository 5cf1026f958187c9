//! LoRA: which projections get an adapter, and which weights are still trained.

use glob::Pattern;

const ALL_LINEAR: &str = "all-linear";
const CLASSIFIERS: [&str; 2] = ["score", "classifier"];
pub const DOWN: &str = "lora_A";
pub const UP: &str = "lora_B";

#[derive(Clone, Debug, PartialEq)]
pub struct Adapters {
    pub rank: usize,
    pub targets: Vec<String>,
    /// PEFT's `modules_to_save`.
    pub also_trained: Vec<String>,
}

/// As in PEFT, a name stands for every module whose path ends in it.
fn names(name: &str, path: &str) -> bool {
    let is_tail =
        path.strip_suffix(name).is_some_and(|head| head.is_empty() || head.ends_with('.'));
    let as_glob = || Pattern::new(&name.replace("**", "*")).is_ok_and(|glob| glob.matches(path));
    is_tail || (name.contains(['*', '?', '[']) && as_glob())
}

impl Adapters {
    pub fn adapts(&self, path: &str) -> bool {
        let is_head = path == "lm_head" || CLASSIFIERS.contains(&path);
        self.targets
            .iter()
            .any(|target| if target == ALL_LINEAR { !is_head } else { names(target, path) })
    }

    /// Whether the weights of the module at `path` are trained.
    pub fn trains(&self, path: &str) -> bool {
        let mut around = std::iter::successors(Some(path), |path| Some(path.rsplit_once('.')?.0));
        let kept =
            self.also_trained.iter().map(String::as_str).chain([DOWN, UP]).chain(CLASSIFIERS);
        around.any(|module| kept.clone().any(|name| names(name, module)))
    }
}
