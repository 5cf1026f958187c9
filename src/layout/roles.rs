//! What a mesh's axes are for, and the names that say so.

use super::Mesh;
use crate::config::{FromValue, Kind, Value};
use crate::diagnostic::{Code, Diagnostic, Result, words};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AxisRole {
    /// Its ranks get different rows. A mesh may have several such axes, as under HSDP.
    Data,
    /// Its ranks share the positions of one sequence.
    Context,
    /// Styles shard over it.
    Tensor,
    /// It holds the stages.
    Pipeline,
}

/// A role as users write it: as an axis's name, or under `mesh.roles`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum NamedRole {
    Dp,
    DpReplicate,
    DpShard,
    Cp,
    Tp,
    Pp,
}

const NAMES: [(&str, NamedRole); 6] = [
    ("dp", NamedRole::Dp),
    ("dp_replicate", NamedRole::DpReplicate),
    ("dp_shard", NamedRole::DpShard),
    ("cp", NamedRole::Cp),
    ("tp", NamedRole::Tp),
    ("pp", NamedRole::Pp),
];

impl NamedRole {
    pub fn of(name: &str) -> Option<Self> {
        NAMES.iter().find(|(known, _)| *known == name).map(|(_, role)| *role)
    }

    pub fn role(self) -> AxisRole {
        match self {
            Self::Dp | Self::DpReplicate | Self::DpShard => AxisRole::Data,
            Self::Cp => AxisRole::Context,
            Self::Tp => AxisRole::Tensor,
            Self::Pp => AxisRole::Pipeline,
        }
    }
}

impl FromValue for NamedRole {
    fn from_value(value: &Value) -> Result<Self> {
        value.choice(&NAMES)
    }
}

impl Mesh {
    /// `roles` is the table `mesh.roles`.
    pub(super) fn assign_roles(&mut self, roles: &Value) -> Result<()> {
        let Kind::Table(entries) = &roles.kind else {
            return Err(roles.expected("a role for each axis, such as { mp = \"tp\" }"));
        };
        for entry in entries {
            let axis = self.find(&entry.key).ok_or_else(|| {
                Diagnostic::new(Code::BadMesh, format!("the mesh has no axis `{}`", entry.key))
                    .at(&entry.value.at)
                    .help(words::suggest(&entry.key, self.axes().map(|axis| self.name(axis))))
            })?;
            self.set_role(axis, NamedRole::from_value(&entry.value)?);
        }
        let shared = [AxisRole::Context, AxisRole::Tensor, AxisRole::Pipeline]
            .into_iter()
            .find_map(|role| {
                let mut names = self.axes_with(role).map(|axis| self.name(axis));
                names.next().zip(names.next())
            });
        shared.map_or(Ok(()), |(one, other)| {
            let message = format!("the axes `{one}` and `{other}` have the same role");
            let help = "only the data roles can be shared; merge the two axes into one";
            Err(Diagnostic::new(Code::BadMesh, message).at(&roles.at).help(help))
        })
    }

    /// Ranks that shard weights among them get different rows, whatever their axis is called.
    pub(super) fn deal_data_on(&mut self, fsdp_axis: &str) {
        if let Some(axis) = self.find(fsdp_axis).filter(|&axis| self.role(axis).is_none()) {
            self.set_role(axis, NamedRole::DpShard);
        }
    }
}
