//! Reads text as nested forms.

use std::fmt;
use std::iter::Peekable;
use std::rc::Rc;
use std::str::Chars;

use super::deffunctions::Deffunctions;
use super::value::{Name, Value, write_list};

/// A piece of source. Expressions and actions are interpreted in this shape.
#[derive(Clone, Debug)]
pub enum Form {
    Constant(Value),
    /// `?x` or `$?x`; a wildcard has an empty name.
    Variable {
        name: Name,
        multi: bool,
    },
    Global(Name),
    /// The symbol with which a call of one of these functions starts.
    Function(Name, Rc<Deffunctions>),
    /// One of `&`, `|` and `~`.
    Connective(char),
    List(Vec<Form>),
}

impl Form {
    pub fn symbol(&self) -> Option<&str> {
        match self {
            Self::Constant(Value::Symbol(name)) | Self::Function(name, _) => Some(name),
            _ => None,
        }
    }

    /// The head and the rest of a list that starts with a symbol.
    pub fn as_call(&self) -> Option<(&str, &[Form])> {
        let Self::List(items) = self else { return None };
        let (head, rest) = items.split_first()?;
        Some((head.symbol()?, rest))
    }

    /// Like [`Self::as_call`], where nothing else is valid.
    pub fn call(&self) -> (&str, &[Form]) {
        self.as_call().unwrap_or_else(|| panic!("{self} does not start with a name"))
    }

    pub fn duration(&self) -> i64 {
        super::duration(&self.to_string())
    }

    pub fn count(&self) -> usize {
        self.to_string().parse().unwrap_or_else(|_| panic!("{self} is not a count"))
    }

    /// Visits this form and every form inside it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Form)) {
        visit(self);
        if let Self::List(items) = self {
            items.iter().for_each(|item| item.walk(visit));
        }
    }
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Constant(value) => write!(f, "{value}"),
            Self::Variable { name, multi } => write!(f, "{}?{name}", if *multi { "$" } else { "" }),
            Self::Global(name) => write!(f, "?*{name}*"),
            Self::Function(name, _) => f.write_str(name),
            Self::Connective(sign) => write!(f, "{sign}"),
            Self::List(items) => write_list(f, items),
        }
    }
}

/// Reads every form of a text.
pub fn read(text: &str) -> Vec<Form> {
    let mut chars = text.chars().peekable();
    let mut open = Vec::new();
    let mut forms = Vec::new();
    while let Some(first) = chars.next() {
        match first {
            ';' => while chars.next_if(|&c| c != '\n').is_some() {},
            '(' => open.push(std::mem::take(&mut forms)),
            ')' => {
                let outer = open.pop().expect("a ) closes nothing");
                let items = std::mem::replace(&mut forms, outer);
                forms.push(Form::List(items));
            }
            '&' | '|' | '~' => forms.push(Form::Connective(first)),
            '"' => forms.push(string(&mut chars)),
            _ if first.is_whitespace() => {}
            _ => {
                let mut word = String::from(first);
                while let Some(c) =
                    chars.next_if(|&c| !c.is_whitespace() && !"()&|~\";".contains(c))
                {
                    word.push(c);
                }
                forms.push(atom(&word));
            }
        }
    }
    assert!(open.is_empty(), "a ( is never closed");
    forms
}

fn string(chars: &mut Peekable<Chars>) -> Form {
    let mut text = String::new();
    loop {
        match chars.next().expect("a string is never closed") {
            '"' => return Form::Constant(Value::String(text.into())),
            '\\' => text.extend(chars.next()),
            c => text.push(c),
        }
    }
}

fn atom(word: &str) -> Form {
    if let Some(name) = word.strip_prefix("?*").and_then(|rest| rest.strip_suffix('*')) {
        Form::Global(name.into())
    } else if let Some(name) = word.strip_prefix('?').or(word.strip_prefix("$?")) {
        Form::Variable { name: name.into(), multi: word.starts_with('$') }
    } else if let Ok(integer) = word.parse() {
        Form::Constant(Value::Integer(integer))
    } else {
        // Rust would also read the symbols `inf` and `nan` as floats.
        let float = word.parse().ok().filter(|_| word.contains(|c: char| c.is_ascii_digit()));
        Form::Constant(float.map_or_else(|| Value::symbol(word), Value::Float))
    }
}
