//! Generates `skeg_schema::api`: a read view such as `Pod` and a write view such as `PodMut` for
//! each struct in the API, with a method for each field. The rest of each view comes from the macro
//! `view::struct_views!`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Write};

use crate::facts::{self, Block, Row, Scope};

struct Generator {
    structs: BTreeMap<&'static str, Block>,
    /// Every field name, sorted. A view stores its path as indices into this list.
    names: Vec<&'static str>,
}

pub(crate) fn generate() -> Result<String, fmt::Error> {
    let structs: BTreeMap<_, _> = facts::blocks("type", Scope::Union)
        .map(|block| (block.name(), block))
        .collect();
    let names: BTreeSet<_> = structs
        .values()
        .flat_map(|block| block.rows())
        .map(|row| row.word(1))
        .collect();
    let generator = Generator {
        structs,
        names: names.into_iter().collect(),
    };

    let mut groups: BTreeMap<&str, BTreeMap<&str, String>> = BTreeMap::new();
    for (index, block) in facts::blocks("type", Scope::Union)
        .enumerate()
        .filter(|(_, block)| generator.has_views(*block))
    {
        let [group, version, name] = parts(block.name());
        generator.views(
            name,
            index,
            block,
            groups.entry(group).or_default().entry(version).or_default(),
        )?;
    }
    let mut out = format!(
        "pub(crate) static FIELD_NAMES: &[&str] = &{:?};\n",
        generator.names
    );
    for (group, versions) in groups {
        writeln!(
            out,
            "/// The views of the `{group}` API group.\npub mod {group} {{"
        )?;
        for (version, code) in versions {
            writeln!(
                out,
                "/// The views of `{group}/{version}`.\npub mod {version} {{"
            )?;
            writeln!(
                out,
                "use skeg_object::Value;\nuse crate::view::{{self, View}};\n{code}}}"
            )?;
        }
        writeln!(out, "}}")?;
    }
    Ok(out)
}

/// Sorts versions from the least mature to the most: `v1alpha3`, `v1beta1`, `v1beta2`, `v1`.
fn maturity(version: &str) -> (bool, &str) {
    (is_stable(version), version)
}

fn is_stable(version: &str) -> bool {
    !version.contains("alpha") && !version.contains("beta")
}

/// Splits a name such as `core.v1.Pod` into its group, version and type.
fn parts(name: &str) -> [&str; 3] {
    let mut parts = name.split('.');
    [(); 3].map(|()| parts.next().unwrap_or_default())
}

impl Generator {
    /// List kinds, and types that are only stored and never served, get no views.
    fn has_views(&self, block: Block) -> bool {
        let list_kind = block.head.has("kind") && block.rows().any(|row| row.word(1) == "items");
        !list_kind && !block.head.has("stored-only") && self.viewed_as(block.name()) == block.name()
    }

    /// The struct whose views serve for the struct `name`. An alpha or beta struct shares those of
    /// the most mature version that has all of its fields, so that one rule fits both.
    fn viewed_as(&self, name: &'static str) -> &'static str {
        let [group, version, own] = parts(name);
        if is_stable(version) {
            return name;
        }
        let fields =
            |block: Block| -> BTreeSet<_> { block.rows().map(|row| row.word(1)).collect() };
        let own_fields = fields(self.structs[name]);
        let covers = |other: &&Block| {
            let [other_group, _, other_own] = parts(other.name());
            (other_group, other_own) == (group, own) && fields(**other).is_superset(&own_fields)
        };
        let candidates = self.structs.values().filter(covers);
        let best = candidates.max_by_key(|other| maturity(parts(other.name())[1]));
        best.map_or(name, |block| block.name())
    }

    fn views(&self, name: &str, index: usize, block: Block, out: &mut String) -> fmt::Result {
        let mut read = String::new();
        let mut write = String::new();
        self.accessors(block, &mut read, &mut write)?;
        writeln!(out, "view::struct_views!({name}, {name}Mut, {index});")?;
        if !read.is_empty() {
            writeln!(
                out,
                "impl<'a> {name}<'a> {{\n{read}}}\nimpl {name}Mut<'_> {{\n{write}}}"
            )?;
        }
        Ok(())
    }

    /// Appends the methods of a struct's read view to `read`, and those of its write view to
    /// `write`.
    fn accessors(&self, block: Block, read: &mut String, write: &mut String) -> fmt::Result {
        for row in block.rows() {
            if row.word(0) == "field" {
                self.field(row, read, write)?;
                continue;
            }
            let method = snake_case(row.word(1));
            let target = self.struct_path(row.word(2));
            if row.word(1) != "TypeMeta" {
                let doc = format!(
                    "/// The inlined fields of `{}`, as a view of their own.",
                    row.word(1)
                );
                writeln!(read, "{doc}")?;
                writeln!(write, "{doc}")?;
                writeln!(
                    read,
                    "#[inline] pub fn {method}(self) -> {target}<'a> {{ View::from_node(self.0) }}"
                )?;
                writeln!(
                    write,
                    "#[inline] pub fn {method}(&mut self) -> {target}Mut<'_> {{ \
                     {target}Mut::of(self.0) }}"
                )?;
            }
            self.accessors(self.structs[row.word(2)], read, write)?;
        }
        Ok(())
    }

    fn field(&self, row: Row, read: &mut String, write: &mut String) -> fmt::Result {
        let name = row.word(1);
        let spelling = row.word(2);
        let method = snake_case(name);
        let number = self.names.partition_point(|other| *other < name);
        let scalar = [
            "string",
            "bool",
            "int32",
            "int64",
            "float64",
            "bytes",
            "IntOrString",
        ]
        .contains(&spelling);
        // A probe's port has no default, so an empty name must not read as the number 0.
        let keeps_empty =
            spelling == "IntOrString" && row.options().any(|(key, _)| key == "required");
        let step = if scalar && !keeps_empty {
            "scalar"
        } else {
            "field"
        };
        let view = self.view_type(spelling, "'a");
        writeln!(read, "/// Reads the field `{name}`.")?;
        writeln!(write, "/// Edits the field `{name}`.")?;
        writeln!(
            read,
            "#[inline] pub fn {method}(self) -> {view} {{ View::from_node(self.0.{step}({number}, \
             {name:?})) }}"
        )?;
        let slot = format!(
            "view::Slot::<{}>::new(self.0, {name:?}, {scalar})",
            self.view_type(spelling, "'static")
        );
        if self.structs.contains_key(spelling) {
            let target = self.struct_path(spelling);
            writeln!(
                write,
                "#[inline] pub fn {method}(&mut self) -> {target}Mut<'_> {{ {slot}.edit() }}"
            )
        } else {
            let target = self.view_type(spelling, "'static");
            writeln!(
                write,
                "#[inline] pub fn {method}(&mut self) -> view::Slot<'_, {target}> {{ {slot} }}"
            )
        }
    }

    fn struct_path(&self, name: &'static str) -> String {
        format!("crate::api::{}", self.viewed_as(name).replace('.', "::"))
    }

    fn view_type(&self, spelling: &'static str, lifetime: &str) -> String {
        let spelling = spelling.trim_start_matches('*');
        let leaf = match spelling.split_once(':') {
            Some(("map", values)) => {
                return format!(
                    "view::Dict<{lifetime}, {}>",
                    self.view_type(values, lifetime)
                );
            }
            Some((_, items)) => {
                return format!(
                    "view::List<{lifetime}, {}>",
                    self.view_type(items, lifetime)
                );
            }
            None if spelling.contains('.') => {
                return format!("{}<{lifetime}>", self.struct_path(spelling));
            }
            None => match spelling {
                "string" => "Text",
                "bool" => "Flag",
                "int32" | "int64" => "Int",
                "float64" => "Number",
                "bytes" => "Bytes",
                "Quantity" => "Amount",
                "IntOrString" => "IntOrString",
                "Time" => "Timestamp",
                "MicroTime" => "MicroTimestamp",
                _ => "Raw",
            },
        };
        format!("view::{leaf}<{lifetime}>")
    }
}

/// Turns a field's name into a method's: `hostIPC` gives `host_ipc`, `clusterIPs` gives
/// `cluster_ips`, and `type` gives `r#type`.
fn snake_case(name: &str) -> String {
    let name = match name {
        "$schema" => "schemaURL",
        // These would clash with `schema()`, which every struct's view has, and with
        // `std::ops::Not`.
        "schema" => "validationSchema",
        "not" => "notSchema",
        "openAPIV3Schema" => "openApiV3Schema",
        other => other,
    };
    let characters: Vec<char> = name.replace('-', "_").chars().collect();
    let mut snake = String::new();
    for (at, &character) in characters
        .iter()
        .enumerate()
        .filter(|(_, character)| **character != '$')
    {
        let lower = |at: usize| characters.get(at).is_some_and(char::is_ascii_lowercase);
        let plural = characters.get(at + 1) == Some(&'s') && !lower(at + 2);
        if at > 0
            && character.is_ascii_uppercase()
            && (!characters[at - 1].is_ascii_uppercase() || lower(at + 1) && !plural)
        {
            snake.push('_');
        }
        snake.push(character.to_ascii_lowercase());
    }
    if ["type", "ref", "enum", "continue"].contains(&snake.as_str()) {
        format!("r#{snake}")
    } else {
        snake
    }
}
