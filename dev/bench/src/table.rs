//! The benchmark's measurements, their targets, and the table that shows both.

use std::time::Duration;

/// The measurements of one server.
pub(super) struct Rows {
    server: &'static str,
    rows: Vec<Row>,
}

struct Row {
    name: String,
    figure: Measurement,
    targets: Vec<Target>,
}

impl Rows {
    pub(super) fn of(server: &'static str) -> Self {
        Self {
            server,
            rows: Vec::new(),
        }
    }

    /// Records a measurement. Each of `targets` applies to the figure's cell at the same position.
    pub(super) fn add(&mut self, name: impl Into<String>, figure: Measurement, targets: &[Target]) {
        let name = name.into();
        let cells = Vec::from_iter(figure.cells().into_iter().map(|cell| cell.text));
        eprintln!("{}: {name}: {}", self.server, cells.join(", "));
        self.rows.push(Row {
            name,
            figure,
            targets: targets.into(),
        });
    }

    /// Each row's name with the number in its first cell.
    pub(super) fn figures(self) -> impl Iterator<Item = (String, f64)> {
        self.rows
            .into_iter()
            .map(|row| (row.name, row.figure.cost()))
    }
}

/// A measured value.
#[derive(Clone, Copy)]
pub(super) enum Measurement {
    Time(Duration),
    Mebibytes(f64),
    /// How often something happens on average.
    Count(f64),
    /// The ratio of one cost to an earlier or smaller one.
    Growth(f64),
    /// A load's result, in two cells: the server's CPU time per operation, and operations per
    /// second.
    Load {
        cpu_each: Duration,
        rate: f64,
    },
}

struct Cell {
    text: String,
    /// The value as a number for which lower is better.
    cost: f64,
}

impl Measurement {
    fn cells(self) -> Vec<Cell> {
        let cell = |text, cost| Cell { text, cost };
        match self {
            Measurement::Time(time) => vec![cell(format!("{time:.1?}"), time.as_secs_f64())],
            Measurement::Mebibytes(size) if size < 10.0 => {
                vec![cell(format!("{size:.1} MiB"), size)]
            }
            Measurement::Mebibytes(size) => vec![cell(format!("{size:.0} MiB"), size)],
            Measurement::Count(count) => vec![cell(format!("{count:.1}"), count)],
            Measurement::Growth(times) => vec![cell(format!("{times:.2}×"), times)],
            Measurement::Load { cpu_each, rate } => {
                let decimals = if rate < 0.1 { 3 } else { 1 };
                vec![
                    cell(format!("{cpu_each:.1?} CPU"), cpu_each.as_secs_f64()),
                    cell(format!("{rate:.decimals$}/s"), 1.0 / rate),
                ]
            }
        }
    }

    fn cost(self) -> f64 {
        self.cells()[0].cost
    }

    pub(super) fn growth_from(self, earlier: Measurement) -> Measurement {
        Measurement::Growth(self.cost() / earlier.cost())
    }
}

/// What a cell of Skeg's results must achieve.
#[derive(Clone, Copy)]
pub(super) enum Target {
    None,
    AtMost(Measurement),
    /// At least this many times better than upstream.
    TimesBetter(f64),
}

impl Target {
    pub(super) const fn within(limit: Duration) -> Self {
        Self::AtMost(Measurement::Time(limit))
    }

    /// Returns the target's description and whether it is met. Returns `None` if there is no
    /// target, or it needs a ratio to upstream and there is none.
    fn judge(self, cost: f64, ratio: Option<f64>) -> Option<(String, bool)> {
        match self {
            Target::None => None,
            Target::AtMost(limit) => Some((
                format!("at most {}", limit.cells()[0].text),
                cost <= limit.cost(),
            )),
            Target::TimesBetter(times) => Some((format!("{times}×"), ratio? >= times)),
        }
    }
}

/// Prints each part's rows, beside upstream's if those were measured. Returns how many targets were
/// missed.
pub(super) fn print(parts: &[(Option<Rows>, Rows)], candidate_name: &str) -> usize {
    let print_line = |[name, reference, candidate, ratio, verdict]: [&str; 5]| {
        let line = format!("{name:<52} {reference:>14} {candidate:>14} {ratio:>10}  {verdict}");
        println!("{}", line.trim_end());
    };
    print_line(["", "upstream", candidate_name, "better by", "target"]);
    let mut missed = 0;
    for (reference, candidate) in parts {
        for (index, row) in candidate.rows.iter().enumerate() {
            let mut bases = reference
                .iter()
                .flat_map(|reference| reference.rows[index].figure.cells());
            for (line, cell) in row.figure.cells().into_iter().enumerate() {
                let base = bases.next();
                let ratio = base.as_ref().map(|base| base.cost / cell.cost);
                let verdict = row
                    .targets
                    .get(line)
                    .and_then(|target| target.judge(cell.cost, ratio));
                let verdict = match verdict {
                    None => String::new(),
                    Some((target, true)) => format!("{target}: met"),
                    Some((target, false)) => {
                        missed += 1;
                        format!("{target}: MISSED")
                    }
                };
                print_line([
                    if line == 0 { &row.name } else { "" },
                    &base.map(|base| base.text).unwrap_or_default(),
                    &cell.text,
                    &ratio
                        .map(|ratio| format!("{ratio:.1}×"))
                        .unwrap_or_default(),
                    &verdict,
                ]);
            }
        }
    }
    missed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_missed_just_short_of_its_figure() {
        let missed = |reference, candidate, targets: &[Target]| {
            let mut upstream = Rows::of("upstream");
            let mut skeg = Rows::of("skeg");
            upstream.add("row", reference, targets);
            skeg.add("row", candidate, targets);
            print(&[(Some(upstream), skeg)], "skeg")
        };
        let load = |seconds, rate| Measurement::Load {
            cpu_each: Duration::from_secs(seconds),
            rate,
        };
        let both = [Target::TimesBetter(10.0), Target::TimesBetter(2.0)];
        assert_eq!(missed(load(100, 128.0), load(10, 256.0), &both), 0);
        assert_eq!(missed(load(100, 128.0), load(10, 255.0), &both), 1);
        assert_eq!(missed(load(100, 128.0), load(11, 255.0), &both), 2);
        let size = [Target::AtMost(Measurement::Mebibytes(200.0))];
        assert_eq!(
            missed(
                Measurement::Mebibytes(1.0),
                Measurement::Mebibytes(200.0),
                &size
            ),
            0
        );
        assert_eq!(
            missed(
                Measurement::Mebibytes(1.0),
                Measurement::Mebibytes(201.0),
                &size
            ),
            1
        );
    }
}
