//! What is said of the objects that a copy could not take.

use std::collections::HashMap;

use itertools::Itertools;
use skeg_cluster::LeftOut;

use crate::manifests::Origin;
use crate::report::listed;

/// Finding a line takes a pass over its document, so later faults get only the name of the file.
const MOST_LINES: usize = 10;

/// A sentence for each fault of each kind in each file, with the place where it first occurs there.
pub(crate) fn describe_left_out(
    left_out: Vec<LeftOut>,
    origins: HashMap<usize, Origin>,
) -> Vec<String> {
    let file = |object: &LeftOut| origins.get(&object.index).map(Origin::file);
    let groups = left_out
        .iter()
        .into_group_map_by(|it| (&it.kind, &it.fault.why, file(it)))
        .into_iter();
    let describe = |(count, ((kind, why, _), group)): (_, (_, Vec<&LeftOut>))| {
        let place = origins
            .get(&group[0].index)
            .map(|origin| match count < MOST_LINES {
                true => format!("{}: ", origin.place_of(group[0].fault.field.as_str())),
                false => format!("{}: ", origin.file()),
            });
        let names = listed(group.iter().map(|it| &it.name));
        let place = place.unwrap_or_default();
        format!("The {kind} {names} could not be copied: {place}{why}.")
    };
    groups
        .sorted_by_key(|(_, group)| group[0].index)
        .enumerate()
        .map(describe)
        .collect()
}
