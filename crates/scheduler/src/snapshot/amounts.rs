//! Amounts of resources such as CPU and memory, as integers that are wide enough for any sum.

use skeg_object::{Quantity, Str};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Amounts {
    /// In millicores.
    pub cpu: i128,
    pub memory: i128,
    /// Ephemeral storage, huge pages and extended resources.
    pub others: Vec<(Str, i128)>,
}

impl Amounts {
    pub(crate) fn new<'a>(list: impl IntoIterator<Item = (&'a str, Quantity)>) -> Self {
        let mut amounts = Self::default();
        for (name, amount) in list.into_iter().filter(|(_, amount)| !amount.is_zero()) {
            match name {
                "cpu" => amounts.cpu = amount.millis().into(),
                "memory" => amounts.memory = amount.units().into(),
                _ => amounts.others.push((name.into(), amount.units().into())),
            }
        }
        amounts
    }

    pub(crate) fn get(&self, name: &str) -> i128 {
        match name {
            "cpu" => self.cpu,
            "memory" => self.memory,
            _ => self
                .others
                .iter()
                .find(|(own, _)| own == name)
                .map_or(0, |(_, amount)| *amount),
        }
    }

    /// The amounts that are not zero, each with its resource's name.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, i128)> {
        let others = self
            .others
            .iter()
            .map(|(name, amount)| (name.as_str(), *amount));
        [("cpu", self.cpu), ("memory", self.memory)]
            .into_iter()
            .filter(|(_, amount)| *amount != 0)
            .chain(others)
    }

    /// Adds `other` if `sign` is 1, and subtracts it if `sign` is -1.
    pub(crate) fn add(&mut self, other: &Self, sign: i128) {
        self.cpu += sign * other.cpu;
        self.memory += sign * other.memory;
        for (name, amount) in &other.others {
            match self.others.iter_mut().find(|(own, _)| own == name) {
                Some((_, total)) => *total += sign * amount,
                None => self.others.push((name.clone(), sign * amount)),
            }
        }
        self.others.retain(|(_, total)| *total != 0);
    }
}
