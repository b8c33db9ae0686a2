"""The proximity kernel of a forest, as a matrix-free linear operator."""

from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

from .._trees.binning import to_read_only_array
from .._trees.compiling import entry_kernel, inlined_kernel
from .._trees.routing import TreeEnsemble
from .._typing import Array, Data


class ProximityKernel(LinearOperator):
    """The fraction of a forest's trees in which two rows fall in the same leaf.

    It stores only the leaves, and ``kernel @ vector`` takes one pass over them.

    Parameters
    ----------
    leaves : array-like of shape (n_samples, n_trees)
        Each row's leaf in each tree, as any integer labels, such as the output of a
        scikit-learn forest's ``apply``.

    Examples
    --------
    >>> from sklearn_ite.forest import ProximityKernel
    >>> ProximityKernel([[7, 1], [7, 2], [9, 2]]).toarray()
    array([[1. , 0.5, 0. ],
           [0.5, 1. , 0.5],
           [0. , 0.5, 1. ]])
    """

    def __init__(self, leaves: Data) -> None:
        labels = np.asarray(leaves)
        if labels.ndim != 2 or labels.size == 0:
            raise ValueError(
                f"leaves must have shape (n_samples, n_trees), got {labels.shape}."
            )
        if labels.dtype.kind not in "iu":
            raise ValueError(f"leaves must be integers, got dtype={labels.dtype}.")
        if labels.min() < 0 or labels.max() >= max(len(labels), 2**16):
            codes = [np.unique(tree, return_inverse=True)[1] for tree in labels.T]
            labels = np.array(codes).T
        self.n_leaves = int(labels.max()) + 1
        self.leaves = to_read_only_array(labels.T, _select_label_dtype(self.n_leaves))
        super().__init__(np.float64, (len(labels), len(labels)))

    @classmethod
    def _from_trees(cls, trees: TreeEnsemble, binned: Array) -> Self:
        label_dtype = _select_label_dtype(np.diff(trees.leaf_offsets).max())
        leaves: Array = np.empty((len(trees), len(binned)), label_dtype)
        for rows in trees.get_row_chunks(len(binned)):
            leaves[:, rows] = trees.find_leaves(binned[rows])
        return cls(leaves.T)

    def subset(self, rows: Array) -> Self:
        """Return the kernel among the rows at these indices."""
        return type(self)(np.take(self.leaves, rows, axis=1).T)

    def tocsr(self) -> sparse.csr_array:
        """Return the kernel as a sparse matrix; large leaves make it nearly dense."""
        n_trees, n_rows = self.leaves.shape
        columns = self.leaves + self.n_leaves * np.arange(n_trees)[:, None]
        rows = np.tile(np.arange(n_rows), n_trees)
        membership = sparse.csr_array((np.ones(len(rows)), (rows, columns.ravel())))
        return (membership @ membership.T / n_trees).tocsr()

    def toarray(self) -> Array:
        """Return the kernel as an array of shape (n_samples, n_samples)."""
        return self.tocsr().toarray()

    def _matvec(self, vector: Array) -> Array:
        vector = to_read_only_array(np.ravel(vector), np.float64)
        n_trees = len(self.leaves)
        return _multiply_leaf_cooccurrence(self.leaves, self.n_leaves, vector) / n_trees

    def _adjoint(self) -> Self:
        return self


def _select_label_dtype(n_leaves: int) -> type:
    return (
        np.uint8 if n_leaves <= 2**8 else np.uint16 if n_leaves <= 2**16 else np.uint32
    )


@entry_kernel()
def _multiply_leaf_cooccurrence(leaves: Array, n_leaves: int, vector: Array) -> Array:
    """Return, for each row, the sum over trees of the vector's total in its leaf."""
    n_trees, n_rows = leaves.shape
    product = np.zeros(n_rows)
    leaf_totals = np.empty((4, n_leaves))
    # Process four trees per pass, to amortize reads of vector and writes of product.
    for first_tree in range(0, n_trees, 4):
        block = leaves[first_tree : first_tree + 4]
        leaf_totals[:] = 0
        if len(block) == 4:
            _accumulate_tree_block(block, 4, vector, leaf_totals, product)
        else:
            _accumulate_tree_block(block, len(block), vector, leaf_totals, product)
    return product


@inlined_kernel
def _accumulate_tree_block(
    leaves: Array, n_trees: int, vector: Array, leaf_totals: Array, product: Array
) -> None:
    for row in range(len(vector)):
        value = vector[row]
        for tree in range(n_trees):
            leaf_totals[tree, leaves[tree, row]] += value
    for row in range(len(vector)):
        value = product[row]
        for tree in range(n_trees):
            value += leaf_totals[tree, leaves[tree, row]]
        product[row] = value
