//! JSON patch (RFC 6902), as leniently as upstream applies it: a negative index counts from the
//! end, a missing key reads as null, and whatever precedes a pointer's first slash is ignored.

use std::borrow::Cow;

use skeg_object::Value;
use skeg_object::json::{self, MAX_DEPTH};

use crate::PatchError;
use crate::values::{Budget, equivalent};

const MAX_OPERATIONS: usize = 10_000;
const MAX_COPIED_BYTES: usize = 3 << 20;
/// The most values that a patch may visit. It is enough for [`MAX_OPERATIONS`] on lists of several
/// thousand items.
const MAX_WORK: usize = 50_000_000;
const TEXT_FIELDS: [&str; 3] = ["op", "path", "from"];

/// Applies a JSON patch (`application/json-patch+json`) to an object.
pub fn json_patch(object: Value, patch: Value) -> Result<Value, PatchError> {
    let operations = operations(patch)?;
    let mut editor = Editor {
        root: object,
        copied_bytes: 0,
        budget: Budget(MAX_WORK),
    };
    for (index, mut operation) in operations.into_iter().enumerate() {
        let value = operation.remove("value");
        let in_context = |why: String| {
            format!(
                "the server rejected our request due to an error in our request: \
                 operation {index} of the JSON patch ({:?} at {:?}) failed: {why}",
                operation["op"].text(),
                operation["path"].text()
            )
        };
        editor
            .perform(&operation, value)
            .map_err(|error| match error {
                PatchError::Inapplicable(why) => PatchError::Inapplicable(in_context(why)),
                PatchError::TestFailed(why) => PatchError::TestFailed(in_context(why)),
                other => other,
            })?;
    }
    Ok(editor.root)
}

/// The unknown fields in a JSON patch's operations, such as `[0].valeu`, for `fieldValidation` to
/// report.
pub fn unknown_json_patch_fields(patch: &Value) -> impl Iterator<Item = String> {
    patch
        .items()
        .iter()
        .enumerate()
        .flat_map(|(index, operation)| {
            let unknown = operation
                .entries()
                .filter(|(key, _)| *key != "value" && !TEXT_FIELDS.contains(key));
            unknown.map(move |(key, _)| format!("[{index}].{key}"))
        })
}

fn operations(patch: Value) -> Result<Vec<Value>, PatchError> {
    let malformed = || {
        let why = "error decoding patch: a JSON patch must be a list of objects whose op, path \
                   and from are strings";
        PatchError::Malformed(why.into())
    };
    let operations = match patch {
        Value::List(operations) => operations,
        Value::Null => Vec::new(),
        _ => return Err(malformed()),
    };
    let well_formed = |operation: &Value| {
        matches!(operation, Value::Map(_) | Value::Null)
            && TEXT_FIELDS
                .iter()
                .all(|&field| matches!(operation[field], Value::Str(_) | Value::Null))
    };
    if !operations.iter().all(well_formed) {
        return Err(malformed());
    }
    match operations.len() {
        ..=MAX_OPERATIONS => Ok(operations),
        count => Err(PatchError::TooLarge(format!(
            "a JSON patch may have {MAX_OPERATIONS} operations, not {count}"
        ))),
    }
}

fn fail(why: impl Into<String>) -> PatchError {
    PatchError::Inapplicable(why.into())
}

struct Editor {
    root: Value,
    copied_bytes: usize,
    budget: Budget,
}

impl Editor {
    fn perform(&mut self, operation: &Value, value: Option<Value>) -> Result<(), PatchError> {
        let pointer = |field: &str| {
            operation[field]
                .as_str()
                .ok_or_else(|| fail(format!("it has no {field}")))
        };
        let path = pointer("path")?;
        match operation["op"].text() {
            "add" => self.add(path, value.unwrap_or_default()),
            "remove" => {
                self.remove(path)?;
                Ok(())
            }
            "replace" => self.replace(path, value.unwrap_or_default()),
            "move" => {
                let moved = self.remove(pointer("from")?)?;
                self.budget.spend(size(&moved))?;
                self.add(path, moved)
            }
            "copy" => {
                let copy = self.read(pointer("from")?)?.clone();
                self.copied_bytes += json::to_vec(&copy).len();
                if self.copied_bytes > MAX_COPIED_BYTES {
                    return Err(fail(format!(
                        "the copies add more than {MAX_COPIED_BYTES} bytes"
                    )));
                }
                self.add(path, copy)
            }
            "test" => {
                let found = if path.is_empty() {
                    &self.root
                } else {
                    self.read(path)?
                };
                let expected = value.ok_or_else(|| fail("it has no value"))?;
                if !equivalent(found, &expected) {
                    let why = "the value there is different";
                    return Err(PatchError::TestFailed(why.to_owned()));
                }
                Ok(())
            }
            _ => Err(fail("op must be add, remove, replace, move, copy or test")),
        }
    }

    fn read(&mut self, pointer: &str) -> Result<&Value, PatchError> {
        Ok(match parent(&mut self.root, pointer)? {
            (Value::List(items), token) => &items[position(&token, items.len())?],
            (map, token) => &map[&*token],
        })
    }

    fn add(&mut self, pointer: &str, value: Value) -> Result<(), PatchError> {
        check_depth(pointer, &value)?;
        match parent(&mut self.root, pointer)? {
            (Value::List(items), token) => {
                let index = if token == "-" {
                    items.len()
                } else {
                    position(&token, items.len() + 1)?
                };
                self.budget.spend(items.len() - index)?;
                items.insert(index, value);
            }
            (map, token) => {
                self.budget.spend(map.make_map().len())?;
                map.set(&token, value);
            }
        }
        Ok(())
    }

    fn remove(&mut self, pointer: &str) -> Result<Value, PatchError> {
        match parent(&mut self.root, pointer)? {
            (Value::List(items), token) => {
                let index = position(&token, items.len())?;
                self.budget.spend(items.len() - index)?;
                Ok(items.remove(index))
            }
            (map, token) => {
                self.budget.spend(map.make_map().len())?;
                map.remove(&token).ok_or_else(|| missing(&token))
            }
        }
    }

    fn replace(&mut self, pointer: &str, value: Value) -> Result<(), PatchError> {
        check_depth(pointer, &value)?;
        if pointer.is_empty() {
            self.root = value;
        } else if let (Value::List(items), token) = parent(&mut self.root, pointer)? {
            let index = position(&token, items.len())?;
            items[index] = value;
        } else {
            self.add(pointer, value)?;
        }
        Ok(())
    }
}

/// Finds the list or map that holds the value at `pointer`, and returns it with the pointer's last
/// token.
fn parent<'v, 'p>(
    root: &'v mut Value,
    pointer: &'p str,
) -> Result<(&'v mut Value, Cow<'p, str>), PatchError> {
    let (ancestors, last) = pointer
        .rsplit_once('/')
        .ok_or_else(|| fail("a pointer must start with a slash"))?;
    let mut current = root;
    for token in ancestors.split('/').skip(1).map(unescape) {
        current = match current {
            Value::List(items) => position(&token, items.len()).map(|index| &mut items[index])?,
            other => other.get_mut(&token).ok_or_else(|| missing(&token))?,
        };
    }
    match current {
        Value::List(_) | Value::Map(_) => Ok((current, unescape(last))),
        _ => Err(fail(format!(
            "{ancestors:?} is neither an object nor a list"
        ))),
    }
}

fn unescape(token: &str) -> Cow<'_, str> {
    if token.contains('~') {
        token.replace("~1", "/").replace("~0", "~").into()
    } else {
        token.into()
    }
}

/// Parses a token as an index into a list of `length` items.
fn position(token: &str, length: usize) -> Result<usize, PatchError> {
    let index = token.parse::<isize>().ok().and_then(|index| {
        let origin = if index < 0 { length } else { 0 };
        origin.checked_add_signed(index)
    });
    index
        .filter(|&index| index < length)
        .ok_or_else(|| fail(format!("the list has no index {token:?}")))
}

fn missing(key: &str) -> PatchError {
    fail(format!("the key {key:?} is missing"))
}

fn check_depth(pointer: &str, value: &Value) -> Result<(), PatchError> {
    if pointer.matches('/').count() + value.depth() > MAX_DEPTH {
        return Err(fail(format!(
            "the result would nest deeper than {MAX_DEPTH} levels"
        )));
    }
    Ok(())
}

/// How many values `value` is made of.
fn size(value: &Value) -> usize {
    1 + value
        .items()
        .iter()
        .chain(value.entries().map(|(_, child)| child))
        .map(size)
        .sum::<usize>()
}
