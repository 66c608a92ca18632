mod backups;
mod damage;
mod disk;
mod faults;
mod folder;
mod model;
mod watches;

use std::sync::Arc;

use bytes::Bytes;

use crate::contract::text::*;
use crate::{Collection, Options, Store, Write};

fn in_memory(options: Options) -> (Store<Text>, Collection<Text>) {
    let store = Store::in_memory(options);
    let pods = store.collection(PODS);
    (store, pods)
}
