//! Generates the typed views from the facts table, and gathers the descriptions that OpenAPI
//! publishes.

mod descriptions;
#[path = "../src/facts.rs"]
mod facts;
mod views;

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=facts.txt");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("api.rs"), views::generate()?)?;
    fs::write(out.join("descriptions.txt"), descriptions::gather())?;
    Ok(())
}
