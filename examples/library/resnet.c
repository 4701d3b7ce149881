/* Classifies images with the library that resnet.py makes.
   usage: classify COUNT SIDE <images >logits, both of raw floats. */

#include "resnet.h"

#include <stdio.h>
#include <stdlib.h>

static int fail(const char *message) {
  fprintf(stderr, "%s\n", message);
  return 1;
}

int main(int argc, char **argv) {
  if (argc != 3)
    return fail("usage: classify COUNT SIDE <images >logits");
  int64_t sizes[] = {atoi(argv[1]), 3, atoi(argv[2]), atoi(argv[2])};
  size_t length = sizes[0] * sizes[1] * sizes[2] * sizes[3];
  float *pixels = calloc(length, sizeof(float));
  if (!pixels || fread(pixels, sizeof(float), length, stdin) != length)
    return fail("cannot read the images");

  downhaul_array images = {.data = pixels, .dtype = DOWNHAUL_FLOAT32, .rank = 4, .sizes = sizes};
  downhaul_array logits;
  if (resnet_call(&images, resnet_ARGUMENTS, &logits, resnet_RESULTS, NULL) != DOWNHAUL_OK)
    return fail(resnet_last_error());

  for (int64_t image = 0; image < logits.sizes[0]; ++image) {
    const float *row = (const float *)logits.data + image * logits.strides[0];
    for (int64_t label = 0; label < logits.sizes[1]; ++label)
      fwrite(row + label * logits.strides[1], sizeof(float), 1, stdout);
  }
  resnet_release(&logits);
  free(pixels);
  return 0;
}
