//! The current position of a recursive walk over a value. It allocates nothing until an error needs
//! it as a [`Path`].

use skeg_object::Path;

/// A field path as a linked list, whose links live in the stack frames of the walk.
#[derive(Clone, Copy)]
pub(crate) enum Place<'a> {
    Root(&'a Path),
    Field(&'a Place<'a>, &'a str),
    Key(&'a Place<'a>, &'a str),
    Index(&'a Place<'a>, usize),
}

impl Place<'_> {
    pub(crate) fn field<'b>(&'b self, name: &'b str) -> Place<'b> {
        Place::Field(self, name)
    }

    pub(crate) fn key<'b>(&'b self, key: &'b str) -> Place<'b> {
        Place::Key(self, key)
    }

    pub(crate) fn index(&self, index: usize) -> Place<'_> {
        Place::Index(self, index)
    }

    /// The fields and keys on the way here, outermost first.
    pub(crate) fn keys(&self) -> Vec<&str> {
        match *self {
            Self::Root(_) => Vec::new(),
            Self::Index(parent, _) => parent.keys(),
            Self::Field(parent, key) | Self::Key(parent, key) => {
                let mut keys = parent.keys();
                keys.push(key);
                keys
            }
        }
    }

    pub(crate) fn path(&self) -> Path {
        let shown = |key: &'_ str| key.floor_char_boundary(Path::MAX_SHOWN_KEY);
        match *self {
            Self::Root(path) => path.clone(),
            Self::Field(parent, name) => parent.path().child(&name[..shown(name)]),
            Self::Key(parent, key) => parent.path().key(&key[..shown(key)]),
            Self::Index(parent, index) => parent.path().index(index),
        }
    }
}
