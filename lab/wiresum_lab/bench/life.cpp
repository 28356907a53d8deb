// The compute step of `wiresum bench halo`: one generation of the Game of Life.
#include <cstddef>
#include <cstdint>

// The outermost rows and columns of both are ghost cells.
struct Tiles {
  const uint8_t* before;
  uint8_t* after;
  size_t rows;
  size_t columns;
};

extern "C" int generation(const Tiles* tiles) {
  const size_t columns = tiles->columns;
  for (size_t row = 1; row + 1 < tiles->rows; ++row) {
    const uint8_t* __restrict above = tiles->before + (row - 1) * columns;
    const uint8_t* __restrict level = above + columns;
    const uint8_t* __restrict below = level + columns;
    uint8_t* __restrict next = tiles->after + row * columns;
    for (size_t i = 1; i + 1 < columns; ++i) {
      const uint8_t neighbours = above[i - 1] + above[i] + above[i + 1] + level[i - 1] +
                                 level[i + 1] + below[i - 1] + below[i] + below[i + 1];
      next[i] = uint8_t((neighbours | level[i]) == 3);
    }
  }
  return 0;
}
