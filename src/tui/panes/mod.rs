//! The panes. None of them imports another, or the app.

pub mod batch;
pub mod data;
pub mod graph;
pub mod layout;
pub mod loss;
pub mod mesh;
mod problems;

use self::batch::BatchPane;
use self::data::DataPane;
use self::graph::GraphPane;
use self::layout::LayoutPane;
use self::loss::LossPane;
use self::mesh::MeshPane;
use self::problems::ProblemsPane;
use super::base::event::PaneId;
use super::base::pane::AnyPane;

#[derive(Default)]
pub struct Panes {
    pub data: DataPane,
    pub batch: BatchPane,
    pub layout: LayoutPane,
    pub graph: GraphPane,
    pub problems: ProblemsPane,
    pub mesh: MeshPane,
    pub loss: LossPane,
}

impl Panes {
    pub fn get(&self, id: PaneId) -> &dyn AnyPane {
        match id {
            PaneId::Data => &self.data,
            PaneId::Batch => &self.batch,
            PaneId::Layout => &self.layout,
            PaneId::Graph => &self.graph,
            PaneId::Problems => &self.problems,
            PaneId::Mesh => &self.mesh,
            PaneId::Loss => &self.loss,
        }
    }

    pub fn get_mut(&mut self, id: PaneId) -> &mut dyn AnyPane {
        match id {
            PaneId::Data => &mut self.data,
            PaneId::Batch => &mut self.batch,
            PaneId::Layout => &mut self.layout,
            PaneId::Graph => &mut self.graph,
            PaneId::Problems => &mut self.problems,
            PaneId::Mesh => &mut self.mesh,
            PaneId::Loss => &mut self.loss,
        }
    }

    /// Forgets what the user has picked and run. The pages stay, to be compared with the next.
    pub fn reset(&mut self) {
        self.graph.debugger.cancel();
        let (page, answered) = (self.data.page.take(), self.batch.answered.take());
        *self = Self::default();
        (self.data.page, self.batch.answered) = (page, answered);
    }
}
