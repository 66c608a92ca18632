//! [`Quantity`], upstream's `resource.Quantity`: an amount such as `500m` or `2Gi`.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use crate::Value;

const NANOS: i128 = 1_000_000_000;
const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// The family of suffixes that a quantity is written with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Notation {
    /// Powers of 1000, as in `500m` or `2G` (`DecimalSI`).
    #[default]
    Decimal,
    /// Powers of 1024, as in `2Gi` (`BinarySI`).
    Binary,
    /// Powers of ten, as in `2e9` (`DecimalExponent`).
    Exponent,
}

/// An exact amount, down to a billionth. Comparisons ignore the notation.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quantity {
    nanos: i128,
    notation: Notation,
}

/// Why a text is not a quantity.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum QuantityError {
    /// The text is not a number followed by a suffix.
    #[error(
        "quantities must match the regular expression \
         '^([+-]?[0-9.]+)([eEinumkKMGTP]*[-+]?[0-9]*)$'"
    )]
    Malformed,
    /// The suffix is made of the right letters, but does not exist.
    #[error("unable to parse quantity's suffix")]
    UnknownSuffix,
    /// The amount is out of range.
    #[error("quantities must be less than 1e29")]
    TooLarge,
}

impl Quantity {
    /// A quantity of this many billionths.
    pub const fn from_nanos(nanos: i128, notation: Notation) -> Self {
        Self { nanos, notation }
    }

    /// A decimal quantity of this many thousandths.
    pub const fn from_millis(millis: i64) -> Self {
        Self::from_nanos(millis as i128 * 1_000_000, Notation::Decimal)
    }

    /// The amount in billionths.
    pub fn nanos(self) -> i128 {
        self.nanos
    }

    /// The amount in thousandths, rounded away from zero (upstream's `MilliValue`).
    pub fn millis(self) -> i64 {
        saturate(divide_away(self.nanos, 1_000_000))
    }

    /// The amount in whole units, rounded away from zero (upstream's `Value`).
    pub fn units(self) -> i64 {
        saturate(divide_away(self.nanos, NANOS))
    }

    /// Whether the amount is zero.
    pub fn is_zero(self) -> bool {
        self.nanos == 0
    }

    /// Whether the amount is below zero.
    pub fn is_negative(self) -> bool {
        self.nanos < 0
    }

    /// Whether the amount is an integer.
    pub fn is_whole(self) -> bool {
        self.nanos % NANOS == 0
    }

    /// Rounds away from zero to a thousandth, as upstream does in every list of resources.
    pub fn round_to_millis(self) -> Self {
        Self {
            nanos: divide_away(self.nanos, 1_000_000).saturating_mul(1_000_000),
            ..self
        }
    }

    /// What upstream writes after reading `text`, or `None` if that is `text` itself.
    ///
    /// Upstream keeps some spellings that are not the shortest, such as `1.500` and `+1`.
    pub fn respell(text: &str) -> Result<Option<String>, QuantityError> {
        let parts = Parts::split(text)?;
        if parts.keeps_spelling() {
            return Ok(None);
        }
        let spelling = parts.quantity()?.to_string();
        Ok((spelling != text).then_some(spelling))
    }
}

fn divide_away(amount: i128, by: i128) -> i128 {
    amount / by + (amount % by).signum()
}

fn saturate(amount: i128) -> i64 {
    amount.clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

/// The notation and the exponent that a suffix stands for.
fn parse_suffix(suffix: &str) -> Option<(Notation, i64)> {
    if let Some(index) = DECIMAL.iter().position(|&decimal| decimal == suffix) {
        return Some((Notation::Decimal, 3 * index as i64 - 9));
    }
    if let Some(index) = BINARY.iter().position(|&binary| binary == suffix) {
        return Some((Notation::Binary, index as i64));
    }
    let exponent: i32 = suffix.strip_prefix(['e', 'E'])?.parse().ok()?;
    Some((Notation::Exponent, exponent.into()))
}

fn suffix_error(suffix: &str) -> QuantityError {
    let exponent = suffix.trim_start_matches(|character| "eEinumkKMGTP".contains(character));
    let digits = exponent.strip_prefix(['+', '-']).unwrap_or(exponent);
    let looks_like_one = !suffix.is_empty() && digits.bytes().all(|digit| digit.is_ascii_digit());
    if looks_like_one {
        QuantityError::UnknownSuffix
    } else {
        QuantityError::Malformed
    }
}

/// The pieces of a quantity's text.
struct Parts<'a> {
    negative: bool,
    /// The digits before the decimal point, without leading zeros.
    whole: &'a str,
    fraction: &'a str,
    notation: Notation,
    /// The exponent that the suffix stands for: of 1024 in binary notation, and otherwise of 10.
    power: i64,
}

impl<'a> Parts<'a> {
    fn split(text: &'a str) -> Result<Self, QuantityError> {
        let digits =
            |text: &'a str| text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        let (whole, rest) = digits(text.strip_prefix(['+', '-']).unwrap_or(text));
        let (fraction, suffix) = rest.strip_prefix('.').map_or(("", rest), digits);
        if text.is_empty() {
            return Err(QuantityError::Malformed);
        }
        let (notation, power) = parse_suffix(suffix).ok_or_else(|| suffix_error(suffix))?;
        Ok(Self {
            negative: text.starts_with('-'),
            whole: whole.trim_start_matches('0'),
            fraction,
            notation,
            power,
        })
    }

    /// Whether upstream's parser takes the text for canonical, and so writes it back unchanged.
    fn keeps_spelling(&self) -> bool {
        let Self {
            whole,
            fraction,
            power,
            ..
        } = *self;
        if self.notation == Notation::Binary {
            let short = fraction.is_empty() && whole.len() as i64 + 3 * power <= 14;
            return short && whole.parse::<u64>().is_ok_and(|number| number % 8 != 0);
        }
        let scale = power - fraction.len() as i64;
        let round = whole
            .bytes()
            .chain(fraction.bytes())
            .rev()
            .take_while(|&digit| digit == b'0')
            .count()
            >= 3;
        !whole.is_empty()
            && whole.len() + fraction.len() <= 18
            && (-9..=9).contains(&scale)
            && scale % 3 == 0
            && !round
    }

    /// A fast path to the amount of a quantity such as `100m` or `128Mi`, which cannot overflow and needs
    /// no rounding.
    fn simple_nanos(&self) -> Option<i128> {
        let number: u16 = self
            .whole
            .parse()
            .ok()
            .filter(|_| self.fraction.is_empty())?;
        let unit = match (self.notation, self.power) {
            (Notation::Binary, power @ 1..=4) => NANOS << (10 * power),
            (Notation::Decimal, power @ -9..=9) => 10_i64.pow((power + 9) as u32).into(),
            _ => return None,
        };
        Some(i128::from(number) * unit)
    }

    fn quantity(&self) -> Result<Quantity, QuantityError> {
        match self.simple_nanos() {
            Some(nanos) if !self.negative => Ok(Quantity::from_nanos(nanos, self.notation)),
            _ => self.by_long_multiplication(),
        }
    }

    fn by_long_multiplication(&self) -> Result<Quantity, QuantityError> {
        let binary = self.notation == Notation::Binary;
        let mut digits: Vec<u8> = self
            .whole
            .bytes()
            .chain(self.fraction.bytes())
            .map(|digit| digit - b'0')
            .collect();
        if binary {
            multiply(&mut digits, 1 << (10 * self.power));
        }
        let scale = 9 + if binary { 0 } else { self.power } - self.fraction.len() as i64;
        let (kept, cut) = digits.split_at(
            digits
                .len()
                .saturating_sub(usize::try_from(-scale).unwrap_or(0)),
        );
        let nanos = kept
            .iter()
            .try_fold(0i128, |sum, &digit| {
                sum.checked_mul(10)?.checked_add(digit.into())
            })
            .and_then(|sum| match u32::try_from(scale) {
                Ok(scale) if sum != 0 => sum.checked_mul(10i128.checked_pow(scale)?),
                _ => sum.checked_add(cut.iter().any(|&digit| digit != 0).into()),
            });
        let nanos = match nanos {
            _ if binary => nanos.unwrap_or(i128::MAX).min(i128::from(i64::MAX) * NANOS),
            Some(nanos) if nanos < 10i128.pow(38) => nanos,
            _ => return Err(QuantityError::TooLarge),
        };
        let notation = if binary && (1..NANOS).contains(&nanos) {
            Notation::Decimal
        } else {
            self.notation
        };
        Ok(Quantity {
            nanos: if self.negative { -nanos } else { nanos },
            notation,
        })
    }
}

/// Multiplies decimal digits by long multiplication, which keeps fractions such as `0.1Ei` exact.
fn multiply(digits: &mut Vec<u8>, factor: u64) {
    let mut carry = 0;
    for digit in digits.iter_mut().rev() {
        carry += u64::from(*digit) * factor;
        *digit = (carry % 10) as u8;
        carry /= 10;
    }
    digits.splice(..0, carry.to_string().bytes().map(|digit| digit - b'0'));
}

impl FromStr for Quantity {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, QuantityError> {
        Parts::split(text)?.quantity()
    }
}

/// The canonical form: a whole number with the largest suffix that loses nothing.
impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reduce = |mut number: i128, base: i128, suffixes: usize| {
            let mut steps = 0;
            while number % base == 0 && steps + 1 < suffixes {
                number /= base;
                steps += 1;
            }
            (number, steps)
        };
        match self.notation {
            _ if self.is_zero() => f.write_str("0"),
            Notation::Binary
                if self.is_whole() && self.nanos.unsigned_abs() >= 1024 * NANOS as u128 =>
            {
                let (number, steps) = reduce(self.nanos / NANOS, 1024, BINARY.len());
                write!(f, "{number}{}", BINARY[steps])
            }
            Notation::Exponent => match reduce(self.nanos, 1000, usize::MAX) {
                (number, 3) => write!(f, "{number}"),
                (number, steps) => write!(f, "{number}e{}", 3 * steps as i64 - 9),
            },
            _ => {
                let (number, steps) = reduce(self.nanos, 1000, DECIMAL.len());
                write!(f, "{number}{}", DECIMAL[steps])
            }
        }
    }
}

impl From<i64> for Quantity {
    fn from(units: i64) -> Self {
        Self::from_nanos(i128::from(units) * NANOS, Notation::Decimal)
    }
}

impl From<Quantity> for Value {
    fn from(quantity: Quantity) -> Self {
        Self::Str(compact_str::format_compact!("{quantity}"))
    }
}

/// Addition saturates. The sum has the notation of the first term that is not zero.
impl std::ops::Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let notation = if self.is_zero() {
            other.notation
        } else {
            self.notation
        };
        Self {
            nanos: self.nanos.saturating_add(other.nanos),
            notation,
        }
    }
}

impl std::ops::Sub for Quantity {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        std::ops::Add::add(
            self,
            Self {
                nanos: other.nanos.saturating_neg(),
                ..other
            },
        )
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        self.nanos.cmp(&other.nanos)
    }
}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.nanos == other.nanos
    }
}

impl Eq for Quantity {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_short_way_to_an_amount_agrees_with_the_long_one() {
        for suffix in DECIMAL.into_iter().chain(BINARY) {
            for number in ["0", "1", "-1", "+07", "1.", "1.5", "1000", "65535", "65536"] {
                let text = format!("{number}{suffix}");
                let parts = Parts::split(&text).unwrap();
                let [short, long] = [parts.quantity(), parts.by_long_multiplication()]
                    .map(|quantity| quantity.map(|it| (it.nanos, it.notation)));
                assert_eq!(short, long, "{text}");
            }
        }
    }

    #[test]
    fn quantities_are_spelled_as_upstream_spells_them() {
        let cases = "0.5=500m 1.5Gi=1536Mi 1024Mi=1Gi 1000m=1 1000=1k 1500=1500 0.1Mi=104857600m \
                     1e3=1e3 1000e0=1e3 1e-10=1e-9 0.0000000001=1n 0Gi=0 -1.5=-1500m 1.500=1.500 \
                     +1=+1 .5=500m 5.=5. 0.5Ki=512 12E=12E 100Ei=9223372036854775807 1e4=10e3 \
                     0.1e1=1 128Mi=128Mi";
        for (text, spelling) in cases
            .split_whitespace()
            .filter_map(|case| case.split_once('='))
        {
            assert_eq!(
                Quantity::respell(text).unwrap().as_deref().unwrap_or(text),
                spelling,
                "{text}"
            );
        }
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["", "1 Gi", "1GB", "1.2.3", "one"] {
            let refusal = Err(QuantityError::Malformed);
            assert_eq!(text.parse::<Quantity>(), refusal, "{text}");
        }
        for text in ["1K", "1e", "--1"] {
            let refusal = Err(QuantityError::UnknownSuffix);
            assert_eq!(text.parse::<Quantity>(), refusal, "{text}");
        }
        assert_eq!(
            "1e2000000000".parse::<Quantity>(),
            Err(QuantityError::TooLarge)
        );
    }

    #[test]
    fn arithmetic_is_exact_across_notations() {
        let parse = |text: &str| text.parse::<Quantity>().unwrap();
        assert_eq!((parse("1Gi") - parse("512Mi")).to_string(), "512Mi");
        assert_eq!(parse("1Ki"), parse("1024"));
        assert_eq!((parse("1u").millis(), parse("-1500m").units()), (1, -2));
    }
}
