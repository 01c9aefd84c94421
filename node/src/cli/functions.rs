//! `rete functions`: the functions of the language, for a terminal or as the page of the manual.

use std::fmt::Write;

use clap::Args;
use rete_dataflow::{CATALOG, Description, Section, nearest};

use crate::Failure;

const HEADING: &str = "# Function reference

Every function that rules can call. In a call, `[X]` may be left out and `X...` may be repeated. `rete functions WORD`
shows some of them in a terminal, and `rete functions --markdown` writes this page.
";

#[derive(Args)]
pub(super) struct FunctionArgs {
    /// Show only those that have this in their name or heading
    word: Option<String>,
    /// Write Markdown, as in the manual
    #[arg(long)]
    markdown: bool,
}

impl FunctionArgs {
    pub fn render(&self) -> Result<String, Failure> {
        let word = self.word.as_deref().unwrap_or_default().to_lowercase();
        let mut text = String::new();
        for section in CATALOG.iter() {
            let is_whole = section.title.to_lowercase().contains(&word);
            let shown = Vec::from_iter(
                section.functions.iter().filter(|it| is_whole || it.name().contains(&word)),
            );
            match (shown.is_empty(), self.markdown) {
                (true, _) => {}
                (false, true) => write_table(section, &shown, &mut text),
                (false, false) => write_list(section, &shown, &mut text),
            }
        }
        if text.is_empty() {
            let names = CATALOG.iter().flat_map(|it| &it.functions).map(Description::name);
            let hint = nearest(&word, names).map_or("`rete functions` lists all".into(), |near| {
                format!("did you mean `{near}`?")
            });
            return Err(Failure::Usage(format!("no function has `{word}` in its name; {hint}")));
        }
        Ok(if self.markdown { format!("{HEADING}{text}") } else { text.split_off(1) })
    }
}

fn write_list(section: &Section, functions: &[&Description], text: &mut String) {
    _ = writeln!(text, "\n{}", section.title);
    if !section.note.is_empty() {
        _ = writeln!(text, "{}", section.note.replace("](", " (docs/").replace('[', ""));
    }
    for Description { usage, meaning, example, result } in functions {
        _ = writeln!(text, "  {usage}\n      {meaning}\n      {example}  =>  {result}");
    }
}

fn write_table(section: &Section, functions: &[&Description], text: &mut String) {
    let gap = if section.note.is_empty() { "" } else { "\n\n" };
    _ = writeln!(text, "\n## {}{gap}{}\n", section.title, section.note);
    text.push_str("| call | what it gives | example | which prints |\n| --- | --- | --- | --- |\n");
    for Description { usage, meaning, example, result } in functions {
        _ = writeln!(text, "| `{usage}` | {meaning} | `{example}` | `{result}` |");
    }
}
