//! Linux's headers judge the layouts that drivers and models share.

use std::fmt::Write;

use anyhow::{Result, ensure};
use hcakit_layouts::{Code, Description, Field, mlx5};

use crate::lab::{Btf, Lab, Span};

const HEADERS: [&str; 7] = ["driver", "device", "qp", "cq", "fs", "port", "vport"];

pub fn run(lab: &Lab) -> Result<()> {
    let linux = Btf::compile(lab, &probe()?)?;
    check_the_check(&linux)?;

    let mut tally = Tally::default();
    mlx5::all_layouts().for_each(|layout| tally.layout(&linux, layout));
    mlx5::all_codes().for_each(|code| tally.code(&linux, code));
    let Tally { sizes, exact, contained, codes, unmatched, mismatches } = tally;
    println!(
        "  {sizes} sizes, {exact} fields and {codes} codes equal Linux's, \
         and {contained} more fields lie inside the member that they name"
    );
    unmatched.iter().for_each(|name| println!("  no counterpart: {name}"));
    ensure!(mismatches.is_empty(), "these differ from Linux:\n  {}", mismatches.join("\n  "));
    Ok(())
}

/// The headers, and an enumerator for each code that they define as a macro, which BTF would omit.
fn probe() -> Result<String> {
    let mut source = HEADERS.map(|name| format!("#include <linux/mlx5/{name}.h>\n")).concat();
    for (index, Code { prefix, name, .. }) in mlx5::all_codes().enumerate() {
        let name = format!("{prefix}{name}");
        writeln!(source, "#ifdef {name}\nenum {{ code_{index} = {name} }};\n#undef {name}")?;
        writeln!(source, "enum {{ {name} = code_{index} }};\n#endif")?;
    }
    Ok(source)
}

/// Each kind of mistake must be noticed.
fn check_the_check(linux: &Btf) -> Result<()> {
    const fn field(
        name: &'static str,
        within: Option<&'static str>,
        offset: usize,
        width: usize,
    ) -> Field {
        Field { name, within, offset, width, nested: None }
    }
    const FIELDS: &[Field] = &[
        field("opcode", None, 1, 16),
        field("opcode", None, 0, 15),
        field("part", Some("op_mod"), 0x38, 9),
        field("invented", None, 0, 1),
    ];
    let mut tally = Tally::default();
    for counterpart in ["mlx5_ifc_cmd_in_bits", "invented"] {
        tally.layout(linux, &Description { counterpart, bits: 0x80, fields: FIELDS });
    }
    tally.code(linux, &Code { prefix: "MLX5_CMD_OP_", name: "NOP", value: 0 });
    ensure!(
        (tally.mismatches.len(), tally.unmatched.len()) == (6, 1),
        "the check is blind: {tally:?}"
    );
    Ok(())
}

#[derive(Debug, Default)]
struct Tally {
    sizes: usize,
    exact: usize,
    contained: usize,
    codes: usize,
    unmatched: Vec<String>,
    mismatches: Vec<String>,
}

impl Tally {
    fn layout(&mut self, linux: &Btf, layout: &Description) {
        let Description { counterpart, bits, fields } = *layout;
        // Linux declares each bit of these structures as a byte.
        let scale = if counterpart.starts_with("mlx5_ifc_") { 8 } else { 1 };
        match linux.size(counterpart).map(|size| size / scale) {
            None => return self.mismatches.push(format!("Linux has no {counterpart}")),
            Some(size) if size == bits => self.sizes += 1,
            Some(size) => {
                self.mismatches.push(format!("{counterpart} has {size:#x} bits, not {bits:#x}"))
            }
        }
        for field in fields {
            let (name, ours) = (field.name, Span { offset: field.offset, width: field.width });
            let member = linux.member(counterpart, field.within.unwrap_or(name));
            let end = |span: Span| span.offset + span.width;
            match member.map(|span| Span { offset: span.offset / scale, width: span.width / scale })
            {
                None => self.unmatched.push(format!("{counterpart}.{name}")),
                Some(theirs) if theirs == ours => self.exact += 1,
                Some(theirs)
                    if field.within.is_some()
                        && theirs.offset <= ours.offset
                        && end(ours) <= end(theirs) =>
                {
                    self.contained += 1;
                }
                Some(Span { offset, width }) => self.mismatches.push(format!(
                    "{counterpart}.{name} is at {offset:#x} + {width}, not {:#x} + {}",
                    ours.offset, ours.width
                )),
            }
        }
    }

    fn code(&mut self, linux: &Btf, code: &Code) {
        let name = format!("{}{}", code.prefix, code.name);
        match linux.constant(&name) {
            None => self.unmatched.push(name),
            Some(value) if value == code.value.into() => self.codes += 1,
            Some(value) => {
                self.mismatches.push(format!("{name} is {value:#x}, not {:#x}", code.value))
            }
        }
    }
}
