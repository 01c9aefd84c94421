//! Values that a Rust program makes.

use super::{MAX_FIELDS, MAX_TEXT_BYTES, Value};

impl From<i64> for Value {
    fn from(n: i64) -> Self {
        Self::int(n)
    }
}

impl From<i32> for Value {
    fn from(n: i32) -> Self {
        Self::int(n.into())
    }
}

impl From<f64> for Value {
    fn from(x: f64) -> Self {
        Self::float(x)
    }
}

/// A string; [`Value::symbol`] makes a symbol.
impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::string(text)
    }
}

/// A string.
impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::string(&text)
    }
}

/// A multifield.
impl<T: Into<Value>> FromIterator<T> for Value {
    fn from_iter<I: IntoIterator<Item = T>>(fields: I) -> Self {
        Self::multi(Vec::from_iter(fields.into_iter().map(Into::into)))
    }
}

impl Value {
    /// Says why rules could not have made this value, if they could not.
    pub fn check_shape(&self) -> Result<(), String> {
        let fields = self.fields();
        if fields.len() > MAX_FIELDS {
            Err(format!("a multifield has more than the limit of {MAX_FIELDS} fields"))
        } else if fields.iter().any(|field| field.is_void() || field.as_multi().is_some()) {
            Err("a multifield cannot hold a multifield or a void value".to_owned())
        } else if fields.iter().filter_map(Self::as_text).any(|it| it.len() > MAX_TEXT_BYTES) {
            Err(format!("a text is longer than the limit of {} MiB", MAX_TEXT_BYTES >> 20))
        } else {
            Ok(())
        }
    }
}
