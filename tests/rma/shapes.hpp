// Strided datatypes, each with a plain list of the elements that it covers.
#pragma once

#include <memory>
#include <random>

#include "windows.hpp"

struct Shape {
  std::unique_ptr<Type> type;
  int count = 1;
  std::vector<int> items;  // The indices of the elements in an array, in the order of the stream.
  int span() const { return *std::ranges::max_element(items) + 1; }
};

// Rows of `columns` elements that begin at these indices.
inline Shape rows_at(const std::vector<int>& starts, int columns, MPI_Datatype item) {
  Shape shape{std::make_unique<Type>(MPI_Type_create_indexed_block, static_cast<int>(starts.size()), columns,
                                     starts.data(), item)};
  for (const int start : starts) {
    for (int column = 0; column < columns; ++column) shape.items.push_back(start + column);
  }
  return shape;
}

// Single elements with uneven gaps, which lie within four times their number. Each seed gives other gaps.
inline Shape scattered(int count, unsigned seed, MPI_Datatype item = MPI_DOUBLE) {
  std::mt19937 random(seed);
  std::vector<int> starts(count);
  for (int i = 0; i < count; ++i) starts[i] = 4 * i + static_cast<int>(random() % 3);
  return rows_at(starts, 1, item);
}

// Some layout of `rows` times `columns` elements, which lie below `rows * (2 * columns + 8)`.
inline Shape random_shape(std::mt19937& random, int rows, int columns, MPI_Datatype item) {
  enum Kind { contiguous, forwards, backwards, resized, box, uneven, repeated_uneven, kinds };
  const auto kind = static_cast<Kind>(random() % kinds);
  const int pitch = kind == contiguous ? columns : columns + 1 + static_cast<int>(random() % 3);
  const int half = rows % 2 == 0 ? rows / 2 : rows, first = static_cast<int>(random() % 2);
  std::vector<int> starts(rows);
  for (int row = 0; row < rows; ++row) {
    starts[row] = first + (kind == backwards ? rows - 1 - row : row) * pitch;
    if (kind == box) starts[row] += row / half * pitch;
    if (kind == uneven || kind == repeated_uneven) starts[row] += row + (row % half * row % half % 7 == 1);
    if (kind == repeated_uneven && row >= half) starts[row] = starts[row - half] + half * (pitch + 2);
  }
  Shape shape = rows_at(starts, columns, item);
  int width = 0;
  MPI_Type_size(item, &width);
  const auto repeat = [&](int rows_in_each) {
    const Shape part = rows_at({starts.begin(), starts.begin() + rows_in_each}, columns, item);
    shape.type = std::make_unique<Type>(MPI_Type_create_resized, part.type->type, MPI_Aint{0},
                                        MPI_Aint{starts[rows_in_each] - starts[0]} * width);
    shape.count = rows / rows_in_each;
  };
  if (kind == resized && rows > 1) repeat(1);
  if (kind == repeated_uneven && half != rows) repeat(half);
  if (kind == box) {
    const std::array sizes{rows / half, half + 1, pitch}, parts{rows / half, half, columns},
        corner{0, 0, first};
    shape.type = std::make_unique<Type>(MPI_Type_create_subarray, 3, sizes.data(), parts.data(),
                                        corner.data(), MPI_ORDER_C, item);
  }
  return shape;
}
