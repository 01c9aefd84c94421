//! What the functions of the generator's `module.wat` compute. No module is read or run.

use super::functions::Function;
use super::value::Value;

pub fn function(name: &str) -> Option<Function> {
    Some(match name {
        "wasm-mix" => |v| Some(Value::Integer((3 * v[0].integer()? + v[1].integer()?) % 4)),
        "wasm-share" => |v| 3i64.checked_div(v[0].integer()?).map(Value::Integer),
        "wasm-odd" => |v| Some(Value::boolean(v[0].integer()? % 2 != 0)),
        "wasm-half" => |v| Some(Value::Float(v[0].number()? / 2.0)),
        "wasm-sum" => {
            |v| v[0].fields().iter().map(Value::number).sum::<Option<_>>().map(Value::Float)
        }
        // Every call sees a new instance, in which the counter is 1.
        "wasm-count" => |v| Some(Value::Integer((1 + v[0].integer()?) % 3)),
        _ => return None,
    })
}
