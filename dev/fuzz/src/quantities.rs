//! Fuzzes the parsing and formatting of resource quantities. The input is one quantity.

use skeg_object::Quantity;

pub(crate) fn check(input: &[u8]) -> Option<()> {
    let text = str::from_utf8(input).ok()?;
    let parsed = text.parse::<Quantity>();
    let respelled = Quantity::respell(text);
    assert_eq!(parsed.as_ref().err(), respelled.as_ref().err());
    let quantity = parsed.ok()?;
    assert_eq!(quantity.to_string().parse(), Ok(quantity));
    assert_eq!(
        respelled.ok()?.as_deref().unwrap_or(text).parse(),
        Ok(quantity)
    );
    assert_eq!(quantity - Quantity::default(), quantity);
    assert!(quantity.round_to_millis().nanos().abs() >= quantity.nanos().abs());

    // A quantity without a suffix is also a float, so compare with the standard library's parser.
    if let Ok(float) = text.parse::<f64>() {
        let error = (quantity.nanos() as f64 - float * 1e9).abs();
        assert!(
            error <= 1.0 + float.abs() * 1e-5,
            "{quantity} is not {float}"
        );
    }
    Some(())
}
