//! Describes the objects of a source that the copy could not import, as gaps for the report.

use std::collections::HashMap;

use itertools::Itertools;
use skeg_cluster::LeftOut;

use crate::manifests::Origin;
use crate::report::listed;

/// How many sentences name a line. Finding one takes a pass over its document, so later sentences
/// name only the file.
const MAX_LINES_SHOWN: usize = 10;

/// A sentence for each error of each kind in each file, with the line where it first occurs there.
pub(crate) fn describe_left_out(
    left_out: Vec<LeftOut>,
    origins: HashMap<usize, Origin>,
) -> Vec<String> {
    let file = |object: &LeftOut| origins.get(&object.index).map(Origin::file);
    let groups = left_out
        .iter()
        .into_group_map_by(|object| (&object.kind, &object.fault.why, file(object)))
        .into_values()
        .sorted_by_key(|group| group[0].index);
    let mut sentences = Vec::new();
    for group in groups {
        let LeftOut {
            index, kind, fault, ..
        } = group[0];
        let location = match origins.get(index) {
            None => String::new(),
            Some(origin) if sentences.len() >= MAX_LINES_SHOWN => format!("{}: ", origin.file()),
            Some(origin) => format!("{}: ", origin.location_of(fault.field.as_str())),
        };
        let names = listed(group.iter().map(|object| &object.name));
        let why = &fault.why;
        sentences.push(format!(
            "The {kind} {names} could not be copied: {location}{why}."
        ));
    }
    sentences
}
