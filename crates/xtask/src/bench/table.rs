//! The benchmark's figures, their targets, and the table that shows both.

use std::time::Duration;

/// One measurement of one server.
pub(super) struct Row {
    pub(super) name: &'static str,
    pub(super) figure: Figure,
    pub(super) target: Option<Target>,
}

#[derive(Clone, Copy)]
pub(super) enum Figure {
    Time(Duration),
    Memory {
        mebibytes: f64,
    },
    /// Operations per second, and the server's CPU time for each.
    Load {
        rate: f64,
        cpu_each: Duration,
    },
}

impl Figure {
    pub(super) fn cells(self) -> Vec<String> {
        match self {
            Figure::Time(time) => vec![format!("{time:.1?}")],
            Figure::Memory { mebibytes } => vec![format!("{mebibytes:.0} MiB")],
            Figure::Load { rate, cpu_each } => vec![format!("{rate:.1}/s"), format!("{cpu_each:.1?} CPU")],
        }
    }

    /// For each cell, a number of which less is better.
    fn costs(self) -> Vec<f64> {
        match self {
            Figure::Time(time) => vec![time.as_secs_f64()],
            Figure::Memory { mebibytes } => vec![mebibytes],
            Figure::Load { rate, cpu_each } => vec![1.0 / rate, cpu_each.as_secs_f64()],
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Target {
    Within(Duration),
    TimesTheRate(f64),
}

impl Target {
    fn is_met(self, reference: Figure, candidate: Figure) -> bool {
        match (self, reference, candidate) {
            (Target::Within(limit), _, Figure::Time(time)) => time < limit,
            (Target::TimesTheRate(times), Figure::Load { rate: base, .. }, Figure::Load { rate, .. }) => {
                rate >= times * base
            }
            _ => false,
        }
    }

    fn describe(self) -> String {
        match self {
            Target::Within(limit) => format!("under {limit:?}"),
            Target::TimesTheRate(times) => format!("{times}× the rate"),
        }
    }
}

/// Prints the two servers' rows side by side, and returns how many targets the candidate missed.
pub(super) fn print(reference: &[Row], candidate: &[Row], candidate_name: &str) -> usize {
    let print_line = |[name, reference, candidate, ratio, verdict]: [&str; 5]| {
        println!("{}", format!("{name:<32} {reference:>14} {candidate:>14} {ratio:>10}  {verdict}").trim_end());
    };
    print_line(["", "upstream", candidate_name, "better by", "target"]);
    let mut missed = 0;
    for (reference, candidate) in reference.iter().zip(candidate) {
        let (base, figure) = (reference.figure, candidate.figure);
        let verdict = match candidate.target {
            Some(target) if target.is_met(base, figure) => format!("{}: met", target.describe()),
            Some(target) => {
                missed += 1;
                format!("{}: MISSED", target.describe())
            }
            None => String::new(),
        };
        let ratios = base.costs().into_iter().zip(figure.costs()).map(|(base, cost)| format!("{:.1}×", base / cost));
        let (mut name, mut verdict) = (candidate.name, verdict.as_str());
        for ((base, figure), ratio) in base.cells().iter().zip(figure.cells()).zip(ratios) {
            print_line([name, base, &figure, &ratio, verdict]);
            (name, verdict) = ("", "");
        }
    }
    missed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_missed_just_short_of_its_figure() {
        let load = |rate| Figure::Load { rate, cpu_each: Duration::ZERO };
        assert!(Target::TimesTheRate(2.0).is_met(load(100.0), load(200.0)));
        assert!(!Target::TimesTheRate(2.0).is_met(load(100.0), load(199.0)));
        let time = |millis| Figure::Time(Duration::from_millis(millis));
        assert!(Target::Within(Duration::from_millis(200)).is_met(time(4000), time(199)));
        assert!(!Target::Within(Duration::from_millis(200)).is_met(time(4000), time(200)));
    }
}
