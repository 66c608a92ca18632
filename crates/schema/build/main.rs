//! The build script. It generates the typed views in `skeg_schema::api` from `facts.txt`, and
//! gathers the descriptions that the OpenAPI documents publish.

mod descriptions;
#[path = "../src/facts.rs"]
#[expect(dead_code, reason = "the views are of no single release")]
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
