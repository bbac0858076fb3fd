//! Linux's structures and constants, as a C compiler describes them in BTF.

use std::collections::HashMap;
use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use serde::Deserialize;

use super::{Lab, read};

/// Where a member lies in its structure, in bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// The first bit.
    pub offset: usize,
    /// The number of bits.
    pub width: usize,
}

/// A type, as `bpftool --json` prints it.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Type {
    id: u32,
    kind: String,
    name: String,
    size: usize,
    type_id: u32,
    nr_elems: usize,
    members: Vec<Member>,
    values: Vec<Enumerator>,
}

#[derive(Debug, Deserialize)]
struct Member {
    name: String,
    type_id: u32,
    bits_offset: usize,
    bitfield_size: Option<usize>,
}

#[derive(Debug, Deserialize)]
struct Enumerator {
    name: String,
    val: serde_json::Number,
}

/// The types of one compilation.
#[derive(Debug)]
pub struct Btf {
    types: HashMap<u32, Type>,
    structures: HashMap<String, u32>,
    constants: HashMap<String, i128>,
}

impl Btf {
    /// Compiles `source` against the headers of the lab's kernel, keeping every type.
    pub fn compile(lab: &Lab, source: &str) -> Result<Self> {
        let (probe, object) = (lab.folder().join("probe.c"), lab.folder().join("probe.o"));
        fs::write(&probe, source)?;
        let mut gcc = Command::new("gcc");
        gcc.args(["-c", "-w", "-O2", "-gbtf", "-fno-eliminate-unused-debug-types"]);
        gcc.args([
            "-std=gnu11",
            "-fms-extensions",
            "-nostdinc",
            "-D__KERNEL__",
            "-DCC_USING_FENTRY",
        ]);
        gcc.args(["-DKBUILD_MODNAME=\"probe\"", "-include", "linux/kconfig.h"]);
        gcc.args(["-include", "linux/compiler_types.h"]);
        let (common, generated) = (lab.image().headers(), lab.image().generated_headers());
        gcc.arg("-I").arg(generated.join("include"));
        for part in ["", "uapi"] {
            for folder in ["arch/x86/include", "include"] {
                gcc.arg("-I").arg(common.join(folder).join(part));
                gcc.arg("-I").arg(generated.join(folder).join("generated").join(part));
            }
        }
        read(gcc.arg(&probe).arg("-o").arg(&object)).context("the probe needs GCC 12 or later")?;
        let mut bpftool = lab.image().command("usr/sbin/bpftool");
        Self::parse(&read(bpftool.args(["--json", "btf", "dump", "file"]).arg(&object))?)
    }

    fn parse(json: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Dump {
            types: Vec<Type>,
        }
        let Dump { types } = serde_json::from_str(json)?;
        let structures = types.iter().filter(|it| it.kind == "STRUCT" || it.kind == "UNION");
        let constants = types.iter().flat_map(|it| &it.values);
        Ok(Self {
            structures: structures.map(|it| (it.name.clone(), it.id)).collect(),
            constants: constants
                .filter_map(|it| Some((it.name.clone(), it.val.as_i128()?)))
                .collect(),
            types: types.into_iter().map(|it| (it.id, it)).collect(),
        })
    }

    /// The value of an enumerator.
    pub fn constant(&self, name: &str) -> Option<i128> {
        self.constants.get(name).copied()
    }

    /// The bits in a structure or union.
    pub fn size(&self, structure: &str) -> Option<usize> {
        self.bits(*self.structures.get(structure)?)
    }

    /// Finds a member by its path, such as `key.qkey`, looking inside anonymous members.
    pub fn member(&self, structure: &str, path: &str) -> Option<Span> {
        let start = (*self.structures.get(structure)?, Span { offset: 0, width: 0 });
        let found =
            path.split('.').try_fold(start, |(id, outer), name| self.find(id, outer.offset, name));
        found.map(|(_, span)| span)
    }

    fn find(&self, structure: u32, base: usize, name: &str) -> Option<(u32, Span)> {
        self.resolve(structure)?.members.iter().find_map(|member| {
            let offset = base + member.bits_offset;
            if member.name == name {
                let width = member.bitfield_size.or_else(|| self.bits(member.type_id))?;
                Some((member.type_id, Span { offset, width }))
            } else if member.name == "(anon)" {
                self.find(member.type_id, offset, name)
            } else {
                None
            }
        })
    }

    fn resolve(&self, id: u32) -> Option<&Type> {
        let found = self.types.get(&id)?;
        match found.kind.as_str() {
            "TYPEDEF" | "CONST" | "VOLATILE" => self.resolve(found.type_id),
            _ => Some(found),
        }
    }

    fn bits(&self, id: u32) -> Option<usize> {
        let found = self.resolve(id)?;
        match found.kind.as_str() {
            "ARRAY" => Some(found.nr_elems * self.bits(found.type_id)?),
            "PTR" => Some(64),
            _ => Some(found.size * 8),
        }
    }
}
